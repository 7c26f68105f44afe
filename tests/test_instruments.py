import healpy as hp
import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Instrument
from cmbnet.instrument.files import load_instrument
from cmbnet.instrument.tables import read_bandpass, read_beam
from cmbnet.io.tables import read_table

MINIMAL = """
bands:
  - {name: low, ghz: 90, fwhm_arcmin: 30, depth_uk_arcmin: 20}
  - {ghz: 150, fwhm_arcmin: 20, depth_uk_arcmin: 1e1}
"""
BEAM = hp.gauss_beam(np.radians(1), 200)


@pytest.fixture
def load(tmp_path):
    def from_text(text):
        (tmp_path / "mine.yaml").write_text(text, encoding="utf-8")
        return load_instrument(tmp_path / "mine.yaml")

    return from_text


def test_built_in_instruments():
    planck = load_instrument("planck")
    assert len(planck.bands) == 9 and planck.select().names == ("100", "143", "217", "353")
    assert planck.select(("857", "30")).names == ("30", "857")
    np.testing.assert_allclose(load_instrument("wmap9").beams(200), [BEAM] * 5)
    assert load_instrument("cmbs4").depths_uk_arcmin(spin=2).tolist() == [1.6, 1.3, 2.0, 2.0, 5.2, 7.1]


def test_a_minimal_file(load):
    mine = load(MINIMAL)
    assert (mine.name, mine.names, mine.target_fwhm_arcmin) == ("mine", ("low", "150"), 20)


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"{b}\n" for b in BEAM),
        "# WMAP\n#  l  B_l  error\n" + "".join(f"{ell:6d} {b:.9f} 0.001\n" for ell, b in enumerate(BEAM)),
        "\ufeffell,beam\r\n" + "".join(f"{ell},{40 * b}\r\n" for ell, b in enumerate(BEAM)),
        "".join(f"{ell}\t{BEAM[ell]}\n" for ell in range(0, 201, 2)),
        "".join(f"{0.96 * b}\n" for b in BEAM),
        "".join(f"{ell} {1.03 * BEAM[ell]}\n" for ell in range(2, 201)),
        "".join(f"{ell} {BEAM[ell] * (ell > 1)}\n" for ell in range(201)),
        "".join(f"{ell} {BEAM[ell]}\n" for ell in reversed(range(201))),
        "".join(f"{b:.6f}\n".replace(".", ",") for b in BEAM),
        "".join(f"{b:g}\n".replace(".", ",") for b in BEAM),
        "Strahl\n\nl;B\n" + "".join(f"{ell};{b:.6e};\n".replace(".", ",") for ell, b in enumerate(BEAM)),
        "".join(f'"{ell}","{str(b).replace(".", ",")}"\n' for ell, b in enumerate(BEAM)) + "Source: our paper\n",
        "ell,B,note\n" + "".join(f"{ell},{b},checked by us\n" for ell, b in enumerate(BEAM)),
        "error, B_l, ell\n" + "".join(f"0.01, {b:.7E}, {ell}\n".replace("E", "D") for ell, b in enumerate(BEAM)),
    ],
    ids=str.split("bare wmap csv sparse low late zeros reversed commas short semicolons quoted words named"),
)
def test_text_beams(tmp_path, text):
    (tmp_path / "beam.txt").write_text(text, encoding="utf-8")
    np.testing.assert_allclose(read_beam(tmp_path / "beam.txt")[:400], hp.gauss_beam(np.radians(1), 399), atol=1e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 1\n1 0,99\n2 0.98\n", "line 2"),
        ("0;1,000\n1;1,000\n", "line 1.*ambiguous"),
        ("0 1\n1 0.9\n1 0.8\n", "two values at ℓ = 1"),
        ("0 1\nand so on\n2 0.8\n", "line 2"),
        ("0 1\n1 0.9\n2\n", "line 3"),
        ("0 1\n1 nan\n", "finite"),
        ("0 n/a\n1 0.99\n2 0.98\n", "line 1"),
        ("0\n1\n2\n", "not a beam"),
        ("0 0.001 1\n1 0.001 0.99\n", "not a beam"),
        ("l,B\nn/a,1.0\n1,0.9\n2,0.8\n", "line 2"),
        ("0 1\n1 0.9\n2 #REF!\n", "line 3"),
        ("", "two rows"),
    ],
)
def test_bad_beams(tmp_path, text, message):
    (tmp_path / "beam.txt").write_text(text)
    with pytest.raises(CmbnetError, match=message):
        read_beam(tmp_path / "beam.txt")


def test_beams_by_pattern_over_a_base(tmp_path, load):
    for power, band in enumerate((100, 143), 1):
        columns = [fits.Column(name, "E15.7", array=BEAM**power) for name in "TEB"]
        fits.TableHDU.from_columns(columns, name="WINDOW FUNCTION").writeto(tmp_path / f"Bl_{band}x{band}.fits")
    mine = load("base: planck\nbands: [100, {name: 143, depth_uk_arcmin: 5}]\nbeam: Bl_{band}x{band}.fits")
    np.testing.assert_allclose(mine.beams(200), [BEAM, BEAM**2], atol=1e-6)
    assert mine.depths_uk_arcmin().tolist() == [77.4, 5] and mine.target_fwhm_arcmin == 7.27
    assert Instrument.parse(mine.plain()) == mine


def test_plancks_measured_beams_are_close_to_their_gaussians(sky_data, load):
    pattern = sky_data / "beams/Bl_T_R3.01_fullsky_{band}x{band}.fits"
    measured = load(f"base: planck\nbands: [100, 143, 217, 353]\nbeam: {pattern}").beams(1500)
    assert 0 < np.abs(measured - load_instrument("planck").select().beams(1500)).max() < 0.03


def test_polarization_has_its_own_column_of_the_beam(tmp_path, load):
    columns = [fits.Column(name, "D", array=BEAM**power) for name, power in (("B", 3), ("E", 2), ("T", 1))]
    fits.BinTableHDU.from_columns(columns).writeto(tmp_path / "TEB.fits")
    mine = load("base: planck\nbands: [143]\nbeam: TEB.fits")
    np.testing.assert_allclose([mine.beams(200, spin=spin)[0] for spin in (0, 2)], [BEAM, BEAM**2], atol=1e-6)
    assert Instrument.parse(mine.plain()) == mine and mine.without_beams().beams(200, spin=2).min() == 1
    assert "pol_beam" not in load(MINIMAL).plain()["bands"][0]  # stores are named after this


def test_an_instrument_is_the_same_from_any_source(load):
    mine = load(MINIMAL)
    bands = [{"name": "low", "ghz": 90, "fwhm_arcmin": 30, "depth_uk_arcmin": 20}]
    bands += [{"ghz": 150.0, "fwhm_arcmin": 20, "depth_uk_arcmin": 10}]
    assert load_instrument({"name": "mine", "bands": bands}) == load_instrument(mine.plain()) == mine
    assert load_instrument(mine) is mine
    np.testing.assert_allclose(load_instrument({"bands": bands, "beam": 0.96 * BEAM}).beams(200), [BEAM] * 2)


def test_yaml_is_read_as_people_mean_it(load):
    rest = "fwhm_arcmin: 010, depth_uk_arcmin: 1e2"
    mine = load(f"bands: [{{ghz: 030, {rest}}}, {{ghz: 044, name: no, {rest}}}, {{ghz: 090, name: 090, {rest}}}]")
    assert [(b.name, b.ghz, b.fwhm_arcmin) for b in mine.bands] == [("30", 30, 10), ("no", 44, 10), ("90", 90, 10)]
    assert load("base: planck\nbands: [030, 044, 070]\ndefault_bands: [070]").select().names == ("70",)


@given(
    st.lists(st.floats(-1e6, 1e6), min_size=3, max_size=6),
    st.sampled_from(
        [(" ", "."), ("\t", "."), (",", "."), (", ", "."), (";", "."), (";", ","), ("\t", ","), (" ", ",")]
    ),
    st.sampled_from(["{:.4f}", "{:.7e}", "{:+.5E}"]),
)
def test_text_tables_read_back(tmp_path_factory, values, marks, form):
    path, (separator, mark) = tmp_path_factory.getbasetemp() / "table.txt", marks
    rows = [f"{row}{separator}{form.format(value).replace('.', mark)}" for row, value in enumerate(values)]
    path.write_text("\n".join(["A title, 2018", f"ell{separator}TT", *rows]))
    table = read_table(path)
    assert table.names == ("ELL", "TT")
    assert table.values.tolist() == [[row, float(form.format(value))] for row, value in enumerate(values)]


@pytest.mark.parametrize(
    ("heading", "row"),
    [
        ("", "{ghz};{t}"),
        ("transmission\tFrequency [MHz]", "{t}\t{mhz}"),
        ("# wavenumber  error  response", "{icm} 0,5 {t}"),
        ("nu;response\n[MHz];-", "{mhz};{t}"),
        ("nu (GHz);response (dB)", "{ghz};{db}"),
    ],
)
def test_text_bandpasses(tmp_path, heading, row):
    truth = np.array([[80.5, 0.01], [90.5, 1], [100.5, 0.1]])
    rows = [row.format(ghz=f, mhz=f * 1e3, icm=f / 29.9792458, t=t, db=10 * np.log10(t)) for f, t in truth]
    (tmp_path / "pass.txt").write_text("\n".join([heading, *rows]).replace(".", ","))
    np.testing.assert_allclose(read_bandpass(tmp_path / "pass.txt"), truth)


@pytest.mark.parametrize("step", [1, -1])
def test_a_top_hat_with_sharp_edges(tmp_path, load, step):
    (tmp_path / "hat.csv").write_text("\n".join(["99,0", "99,1", "101,1", "101,0"][::step]))
    band = load("bands: [{ghz: 100, fwhm_arcmin: 7, depth_uk_arcmin: 30, bandpass: hat.csv}]").bands[0]
    assert band.cmb_per_rj() == pytest.approx(band.replace(bandpass=None).cmb_per_rj(), rel=2e-4)


def test_the_bands_extension_is_chosen(tmp_path, load):
    def extension(name, unit, *columns):
        names = ("WAVENUMBER", "TRANSMISSION")
        made = [fits.Column(n, "D", u, array=c) for n, u, c in zip(names, (unit, "n/a"), columns, strict=True)]
        return fits.BinTableHDU.from_columns(made, name=name)

    lfi, hfi = np.linspace(25, 35, 11), np.geomspace(1, 2e4, 2000)
    parts = [fits.PrimaryHDU(), extension("MAP_PARAMS", "arcmin^2", [100, 105], [1, 1])]
    parts += [extension("BANDPASS_030", "GHz", lfi, lfi**0), extension("BANDPASS_030-27S", "GHz", lfi, lfi)]
    parts += [extension("BANDPASS_F100", "1/cm", hfi / 29.9792458, 1e-12 + (np.abs(hfi - 100) < 15))]
    fits.HDUList(parts).writeto(tmp_path / "rimo.fits")
    low, high = (np.array(b.bandpass).T for b in load("base: planck\nbands: [30, 100]\nbandpass: rimo.fits").bands)
    np.testing.assert_allclose(low, [lfi, (30 / lfi) ** 2])
    np.testing.assert_allclose(high[0, [0, -1]], [85, 115], rtol=0.01)
    assert load("base: planck\nbands: [30]\nbandpass: rimo.fits:BANDPASS_030-27S").bands[0].bandpass[5] == (30, 30)
    for band, file, message in (
        (143, "rimo.fits", "choose one"),
        (143, "rimo.fits:BANDPASS_F100", "nothing around 143 GHz"),
        (100, "rimo.fits:1", "in arcmin"),
    ):
        with pytest.raises(CmbnetError, match=message):
            load(f"base: planck\nbands: [{band}]\nbandpass: {file}")


def test_plancks_instrument_models_give_its_published_conversions(sky_data, load):
    hfi = load(f"base: planck\nbands: [100, 143, 217, 353, 545, 857]\nbandpass: {sky_data}/rimo/HFI_RIMO_R3.00.fits")
    for band in hfi.bands:
        assert band.replace(mjy_sr_per_k=None).intensity_per_k() == pytest.approx(band.mjy_sr_per_k, rel=0.008)
    rimo = sky_data / "rimo/LFI_RIMO_R3.31.fits"
    lfi = load(f"base: planck\nbands: [30, 44, 70]\nbandpass: {rimo}\nbeam: {rimo}")
    for band, central_ghz in zip(lfi.bands, fits.getdata(rimo, 2)["CENTRALFREQ"], strict=True):
        ghz, transmission = np.array(band.bandpass).T
        assert np.average(ghz, weights=transmission * ghz**2) == pytest.approx(central_ghz, rel=0.003)
    np.testing.assert_allclose(lfi.beams(300), load_instrument("planck").beams(300)[:3], atol=0.02)


def test_tables_are_checked_against_their_bands(tmp_path, load):
    for band in ("030", "044"):
        np.savetxt(tmp_path / f"beam_{band}.txt", BEAM)
    assert load("base: planck\nbands: [30, 44]\nbeam: beam_{band}.txt").bands[1].beam[200] == pytest.approx(BEAM[200])
    with pytest.raises(CmbnetError, match=r"band 30 has the beam beam_044.txt, which is band 44"):
        load("base: planck\nbands: [{name: 30, beam: beam_044.txt}, {name: 44, beam: beam_030.txt}]")


def test_a_bandpass_sets_the_intensity_unit(tmp_path, load):
    np.savetxt(tmp_path / "narrow.txt", [[142.9, 1], [143, 1], [143.1, 1]], header="GHz transmission")
    band = load("bands: [{ghz: 143, fwhm_arcmin: 7, depth_uk_arcmin: 30, bandpass: narrow.txt}]").bands[0]
    assert band.intensity_per_k() == pytest.approx(379.93, rel=1e-4)  # dB/dT at 143 GHz
    with pytest.raises(CmbnetError, match="nothing around 100 GHz"):
        load("bands: [{ghz: 100, fwhm_arcmin: 7, depth_uk_arcmin: 30, bandpass: narrow.txt}]")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not an instrument"),
        ("bands: [a: [", "line 1"),
        ("name: x", "must list the bands"),
        ("base: plank", "choose from cmbs4, litebird, planck, planck_ideal, so_lat, so_sat, wmap9"),
        ("base: planck\nbands: [150]", "band 150 needs"),
        (MINIMAL.replace("ghz: 90", "ghz: -90"), "band low: ghz=-90"),
        (MINIMAL.replace("ghz: 90", "ghz: 90, ghz: 95"), "ghz is given twice"),
        (MINIMAL.replace("fwhm_arcmin: 30", "fwhm: 30"), "band low: fwhm_arcmin"),
        (MINIMAL.replace("name: low", "name: 150"), "same name"),
        (MINIMAL.replace("ghz: 90", "ghz: 90,5"), "line 3.*decimal comma"),
        (MINIMAL.replace("ghz: 90", "ghz: 1:30"), "ghz='1:30'"),
        (MINIMAL + "beam: absent.txt", "absent.txt: no such file"),
    ],
)
def test_bad_files(load, text, message):
    with pytest.raises(CmbnetError, match=message):
        load(text)
