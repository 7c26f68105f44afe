import healpy as hp
import numpy as np
import pytest
from astropy.io import fits

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Instrument
from cmbnet.instrument.files import load_instrument
from cmbnet.instrument.tables import read_beam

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
    ],
    ids=["bare", "wmap", "csv", "sparse"],
)
def test_text_beams(tmp_path, text):
    (tmp_path / "beam.txt").write_text(text, encoding="utf-8")
    np.testing.assert_allclose(read_beam(tmp_path / "beam.txt"), BEAM, atol=1e-4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 1\n1 0,99\n", "line 2"),
        ("0;1,0\n1;0,99\n", "line 1"),
        ("0 1\n1\n", "line 2"),
        ("0 1\n1 nan\n", "finite"),
        ("0 n/a\n1 0.99\n2 0.98\n", "line 1"),
        ("0\n1\n2\n", "not a beam"),
        ("0 0.001 1\n1 0.001 0.99\n", "not a beam"),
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
        ("base: plank", "choose from cmbs4, planck, wmap9"),
        ("base: planck\nbands: [150]", "band 150 needs"),
        (MINIMAL.replace("ghz: 90", "ghz: -90"), "band low: ghz=-90"),
        (MINIMAL.replace("ghz: 90", "ghz: 90, ghz: 95"), "ghz is given twice"),
        (MINIMAL.replace("fwhm_arcmin: 30", "fwhm: 30"), "band low: fwhm_arcmin"),
        (MINIMAL.replace("name: low", "name: 150"), "same name"),
        (MINIMAL + "beam: absent.txt", "absent.txt: no such file"),
    ],
)
def test_bad_files(load, text, message):
    with pytest.raises(CmbnetError, match=message):
        load(text)
