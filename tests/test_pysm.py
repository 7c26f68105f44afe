import shutil
import subprocess
import sys

import healpy as hp
import numpy as np
import pytest
from astropy import units
from toy_surveys import band, chunks, instrument, survey

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bandpass import passband
from cmbnet.report.galaxy import statistics
from cmbnet.simulation.skies import Simulator, open_skies
from cmbnet.sky import pysm_files
from cmbnet.sky.components import emission
from cmbnet.sky.galaxy import Galaxies
from cmbnet.sky.pysm import decorrelation, load_presets
from cmbnet.sky.settings import Randomization, Sky
from cmbnet.units import cmb_per_rj


@pytest.fixture(autouse=True)
def uncompiled(monkeypatch):
    """Compiling PySM's kernels would take a minute, and at these sizes plain NumPy is as fast."""
    for module in [module for name, module in sys.modules.items() if name.startswith("pysm3")]:
        for name, value in list(vars(module).items()):
            if hasattr(value, "py_func"):
                monkeypatch.setattr(module, name, value.py_func)


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def download(name, **options):
        raise OSError("no route")

    monkeypatch.setattr("astropy.utils.data.get_pkg_data_filename", download)


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Writes small maps under the names of PySM's templates."""
    monkeypatch.setenv("PYSM_LOCAL_DATA", str(tmp_path / "templates"))

    def write(name, maps, unit=None):
        path = tmp_path / "templates" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        hp.write_map(path, maps, dtype=np.float32, column_units=unit, overwrite=True)
        return path

    return write


PATTERN = 2 + hp.pix2vec(8, np.arange(768))[0]


def top_hat(low, high):
    return band((low + high) / 2, bandpass=[(ghz, 1.0) for ghz in np.linspace(low, high, 400)])


def in_band(preset, observed, spin=0):
    """(stokes, pixel) in µK_CMB, at Nside 8."""
    seen = passband(observed)
    return emission(load_presets((preset,), 8, spin=spin, bands=[seen]), seen, (2 if spin else 1, 768))


def uk_cmb_of(jy_sr, observed):
    """What a band reads from an intensity that is a function of GHz, by astropy's conversions."""
    ghz = np.array(observed.bandpass)[:, 0] if observed.bandpass else np.array([observed.ghz])
    per_uk = units.uK.to("Jy/sr", 1, units.thermodynamic_temperature(ghz * units.GHz))
    return np.mean(jy_sr(ghz)) / np.mean(per_uk)


@pytest.fixture
def templates(sky_data, monkeypatch):
    monkeypatch.setenv("PYSM_LOCAL_DATA", str(sky_data / "pysm"))


def uk_rj(components, ghz, nside, spin):
    return emission(components, passband(band(ghz)), (2 if spin else 1, 12 * nside**2)) / cmb_per_rj(ghz)


@pytest.mark.parametrize(("preset", "name"), [("d1", "1therm"), ("s1", "2synch"), ("f1", "4freef"), ("a2", "8spinn")])
def test_presets_match_pysms_own_test_outputs(preset, name, sky_data, templates):
    for spin, rows in ((0, slice(1)), (2, slice(1, 3))):
        components = load_presets((preset,), 64, spin=spin)
        # The a2 templates at hand were solved from the first two of these files, and don't reproduce the third.
        for ghz in (30, 100) if preset == "a2" else (30, 100, 353):
            expected = hp.read_map(sky_data / f"pysm/expected/check{name}_{ghz}p0_64.fits", field=None)[rows]
            error = np.abs(uk_rj(components, ghz, 64, spin) - expected).max()
            assert error <= (1e-4 if preset == "a2" else 1e-5) * np.abs(expected).max()


@pytest.mark.parametrize("fields", ["T", "QU"])
def test_a_randomized_sky_with_bandpasses_matches_pysm_and_healpy(fields, templates):
    import pysm3

    passes = {30: np.linspace(26, 34, 15), 217: np.linspace(190, 250, 15)}
    observing = instrument(*(band(ghz, 300, bandpass=[(nu, nu / ghz) for nu in nus]) for ghz, nus in passes.items()))
    sky = {"kind": "pysm", "presets": ["d1", "s3"]}
    simulator = Simulator(survey(instrument=observing, nside=32, fields=fields, sky=sky))
    theirs = pysm3.Sky(64, preset_strings=sky["presets"], output_unit="uK_CMB")
    dust, synchrotron = theirs.components
    drawn = [component.spectrum.exponent for component in simulator.galaxy("test", 0)]
    factors = drawn[0][0] / (dust.mbb_index[0].value - 2), drawn[1][0] / synchrotron.pl_index[0].value
    assert all(0.005 < abs(factor - 1) <= 0.2 for factor in factors)
    dust.mbb_index = (dust.mbb_index - 2) * factors[0] + 2
    synchrotron.pl_index = synchrotron.pl_index * factors[1]
    galaxy = simulator.simulate("test", 0)[0] - simulator.cmb("test", 0)[0]
    for ours, (ghz, nus) in zip(galaxy, passes.items(), strict=True):
        alm = hp.map2alm(theirs.get_emission(nus * units.GHz, nus / ghz).value, lmax=95)
        expected = hp.alm2map(alm, 32, fwhm=np.radians(5))
        expected = expected[1:] if fields == "QU" else expected[:1]
        assert np.std(ours - expected) < 5e-3 * np.std(expected)


def test_decorrelated_dust_is_repeatable_and_has_pysms_covariance(templates):
    from pysm3.models.dust import get_decorrelation_matrix

    before = np.random.get_state()[1].copy()  # noqa: NPY002
    first, second, plain = (uk_rj(load_presets((preset,), 8), 353, 8, 0) for preset in ("d6", "d6", "d1"))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(before, np.random.get_state()[1])  # noqa: NPY002
    np.testing.assert_allclose(first, plain, rtol=0.3)
    ghz, rng = np.array([30.0, 100, 217]), np.random.default_rng(0)
    draws = np.array([list(map(decorrelation(545, 5, rng), ghz)) for _ in range(4000)])
    root, mean = get_decorrelation_matrix(545 * units.GHz, ghz * units.GHz, 5 * units.dimensionless_unscaled)
    np.testing.assert_allclose(draws.mean(axis=0), np.ravel(mean), atol=0.03)
    np.testing.assert_allclose(np.cov(draws.T), root @ root.T, rtol=0.08)


@pytest.mark.parametrize(("nside", "spin"), [(8, 0), (16, 0), (32, 0), (16, 2), (32, 2)])
def test_below_the_templates_nside_each_component_keeps_its_power(nside, spin, templates):
    import pysm3

    for preset, ghz in {"d1": 353, "s1": 30, "f1": 30, "a2": 30}.items():
        if spin and preset == "f1":
            continue
        native = pysm3.Sky(64, preset_strings=[preset]).get_emission(ghz * units.GHz).value * cmb_per_rj(ghz)
        expected = hp.anafast(native.astype(float), lmax=2 * nside + 2, iter=1)[[1, 2] if spin else [0]]
        sky = {"kind": "pysm", "presets": [preset]}
        one = survey(instrument=instrument(band(ghz)), nside=nside, sky=sky, fields="QU" if spin else "T")
        maps = Simulator(one.replace(randomization={"exponent": "none"})).foregrounds("test", 0)[0].astype(float)
        found = hp.anafast(np.vstack([0 * maps[0], maps] if spin else [maps[0]] * 3), iter=3)[[1, 2] if spin else [0]]
        around = slice(2 * nside - 2, 2 * nside + 3)
        np.testing.assert_allclose(found[:, around].sum(1) / expected[:, around].sum(1), 1, atol=0.05, err_msg=preset)


@pytest.mark.parametrize("spin", [0, 2])
def test_upsampling_keeps_large_scales_and_continues_the_spectrum(spin, templates):
    coarse, fine = (uk_rj(load_presets(("d1",), nside, spin=spin), 353, nside, spin) for nside in (64, 256))
    large = hp.ud_grade(coarse, 16)
    assert np.std(hp.ud_grade(fine, 16) - large) < 0.05 * np.std(large)
    assert spin or fine.min() > 0
    window = np.clip(np.abs(hp.pix2ang(256, np.arange(fine.shape[1]), lonlat=True)[1]) / 15 - 1.5, 0, 1) ** 2
    dl = hp.anafast(fine[0] * window, lmax=600, iter=0) * np.arange(601) ** 2
    power = np.array([dl[low:high].mean() for low, high in ((60, 120), (120, 220), (220, 400), (400, 600))])
    assert ((power[1:] > 0.4 * power[:-1]) & (power[1:] < power[:-1])).all()


def test_the_fixed_galaxy_resembles_pysm(templates):
    ours, theirs = (statistics(Sky(kind=kind), 64) for kind in ("fixed", "pysm"))
    for title in ours:
        ratio = ours[title][2] / theirs[title][2]
        assert np.abs(np.log(np.median(ratio) if ours[title][0] == "ℓ" else ratio)).max() < np.log(1.7), title


@pytest.mark.parametrize(
    ("preset", "message"),
    [("d99", "no preset 'd99'"), ("c1", "is a CMB"), ("d2", "downloaded"), ("co1", "downloaded"), ("rg3", "use rg1")],
)
def test_unusable_presets_get_one_line(preset, message, tmp_path, monkeypatch):
    monkeypatch.setenv("PYSM_LOCAL_DATA", str(tmp_path))
    with pytest.raises(CmbnetError, match=message) as error:
        open_skies(survey(sky={"kind": "pysm", "presets": [preset]}), "train", tmp_path)
    assert "\n" not in str(error.value) and not chunks(tmp_path)


def test_a_store_follows_its_templates_and_opens_without_them_or_pysm(tmp_path, monkeypatch):
    file, data = tmp_path / "templates/pysm_2/ff_t_new.fits", tmp_path / "data"
    file.parent.mkdir(parents=True)
    monkeypatch.setenv("PYSM_LOCAL_DATA", str(file.parents[1]))
    wanted = survey(sky={"kind": "pysm", "presets": ["f1"]})

    def store_of(level):
        hp.write_map(file, np.full(768, level, np.float32), overwrite=True)
        return open_skies(wanted, "val", data).path

    first, brighter, rewritten = store_of(1), store_of(2), store_of(1)
    assert first == rewritten != brighter
    file.write_bytes(b"not FITS")
    with pytest.raises(CmbnetError, match="can't load preset f1"):
        open_skies(wanted, "val", data)

    store_of(1)
    shutil.rmtree(file.parents[1])
    script = f"""
import sys
from cmbnet.simulation.skies import Survey, open_skies
skies = open_skies(Survey.parse({wanted.plain()!r}), "val", {str(data)!r})
print(skies.path, skies.read(0)[0].shape, sorted({{"pysm3", "camb"}} & set(sys.modules)))
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed == f"{first} (3, 1, 32, 24) []\n"


def test_co_lines_match_pysm_in_a_bandpass_and_reach_a_band_without_one(stand_in):
    import pysm3

    stand_in("co/HFI_CompMap_CO-Type1_512_R2.00_ring.fits", 1e-4 * PATTERN * [[1], [0.5], [0.2]])
    stand_in("co/psimap_dust90_512.fits", PATTERN)
    stand_in("co/gmap_dust90_512.fits", PATTERN / 3)
    theirs = pysm3.Sky(8, preset_strings=["co2"], output_unit="uK_CMB")
    for observed in (top_hat(83, 117), top_hat(180, 254), top_hat(293, 413)):
        expected = theirs.get_emission(np.array(observed.bandpass)[:, 0] * units.GHz).value
        np.testing.assert_allclose(in_band("co1", observed), expected[:1], rtol=1e-3)
        np.testing.assert_allclose(in_band("co2", observed, 2), expected[1:], atol=1e-3 * expected[1].max())
        np.testing.assert_allclose(in_band("co1", band(observed.ghz)), expected[:1], rtol=0.4)
    assert not in_band("co1", band(143)).any()


@pytest.mark.parametrize(("preset", "name", "jy"), [("cib1", "cib/cib", 1e6), ("rg1", "radio/radio", 1)])
def test_tabulated_presets_fill_bands_that_pass_the_tables_end(preset, name, jy, stand_in):
    import pysm3

    def spectrum(ghz):
        return 1e4 * (ghz / 100) ** 4.75 / np.expm1(ghz / 229.2) if preset == "cib1" else 1e4 * (ghz / 100) ** -0.7

    def corrected(ghz):
        return spectrum(ghz) * (pysm3.models.websky.SPT_CIB_map_scaling(ghz) if preset == "cib1" else 1)

    for ghz in pysm3.WebSkyCIB(8).freqs:
        stand_in(f"websky/0.4/{name}_{ghz:06.1f}.fits", PATTERN * spectrum(ghz) / jy)
    for observed in (band(143), band(150), top_hat(80, 120), top_hat(14, 26), top_hat(650, 1200)):
        np.testing.assert_allclose(in_band(preset, observed)[0], PATTERN * uk_cmb_of(corrected, observed), rtol=0.02)
    with pytest.raises(CmbnetError, match="covers 17 to 1080 GHz"):
        in_band(preset, band(11))

    def drawn(key):
        sky = Sky(kind="pysm", presets=[preset])
        parts = Galaxies(sky, Randomization(), 8, bands=[passband(band(100))]).components(key)
        return uk_rj(parts, 100, 8, 0).mean()

    assert 0.001 < abs(np.log(drawn(0) / drawn(1))) < 1.5


def test_a_catalogue_of_radio_sources_keeps_its_fluxes(stand_in, tmp_path):
    import h5py

    path = tmp_path / "templates" / pysm_files.configs("rg2")[0]["catalog_filename"]
    path.parent.mkdir(parents=True)
    with h5py.File(path, "w") as file:
        columns = {"theta": [1.0, 2.0], "phi": [0.5, 4.0], "logpolycoefflux": [[-1.0, 0.0], [9.0, 2.0]]}
        for key, values in (columns | {"logpolycoefpolflux": [[0.0, 0.0], [0.1, 0.2]]}).items():
            file[key] = values
            file[key].attrs["units"] = np.bytes_("Jy" if "flux" in key else "rad")
    observed, area = top_hat(80, 120), hp.nside2pixarea(8)
    found = in_band("rg2", observed)[0, hp.ang2pix(8, [1.0, 2.0], [0.5, 4.0])]
    expected = [uk_cmb_of(jy, observed) / area for jy in (lambda ghz: 9 - np.log(ghz), lambda ghz: 2)]
    np.testing.assert_allclose(found, expected, rtol=2e-3)


def test_layered_dust_and_sz_match_pysm(stand_in):
    import pysm3

    for layer in range(1, 7):
        stand_in(f"mkd_dust/2048/thermaldust_ampl{layer}.fits", PATTERN**layer * [[1], [0.1], [-0.05]])
        stand_in(f"mkd_dust/2048/thermaldust_specind{layer}.fits", 1.2 + PATTERN * layer / 30)
        stand_in(f"mkd_dust/2048/thermaldust_temp{layer}.fits", 15 + PATTERN * layer / 3)
    stand_in("websky/0.4/tsz_8192_hp.fits", 1e-6 * PATTERN)
    for preset in ("d12", "tsz1"):
        expected = pysm3.Sky(8, preset_strings=[preset], output_unit="uK_CMB").get_emission(143 * units.GHz).value
        found = np.vstack([in_band(preset, band(143), spin) for spin in (0, 2)])
        np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_templates_that_only_pysms_code_names_are_part_of_the_stores_name(stand_in, tmp_path):
    def store_of(preset):
        one = survey(instrument=instrument(band(100)), sky={"kind": "pysm", "presets": [preset]})
        return open_skies(one, "val", tmp_path / "data").path

    for preset, name, rows in (
        ("co1", "co/HFI_CompMap_CO-Type1_512_R2.00_ring.fits", 3),
        ("cib1", "websky/0.4/cib/cib_0100.0.fits", 1),
    ):
        stores = set()
        for level in (1, 2):
            stand_in(name, np.squeeze(level * np.tile(PATTERN, (rows, 1))))
            stores.add(store_of(preset))
        assert len(stores) == 2


def test_grain_models_read_only_the_files_that_name_their_store(stand_in, tmp_path, monkeypatch):
    import pysm3

    for stokes in "tqu":
        stand_in(f"pysm_2/dust_{stokes}_new.fits", PATTERN)
    stand_in("pysm_2/COM_CompMap_dust-commander_0256_R2.00.fits", np.outer([1, 1, 1, 10, 1, 0.1, 1, 1, 0.01], PATTERN))
    microns = np.geomspace(1, 1e5, 60)[:, None]
    for table in ("sil_fe00_2.0", "sil_fe05_2.0", "car_1.0"):
        np.savetxt(tmp_path / f"templates/pysm_2/{table}.dat", np.hstack([microns, np.tile(microns**-4.6, (1, 164))]))
    named = set(pysm_files.template_paths("d7", 8, [100]).values())
    asked, get = set(), pysm3.utils.RemoteData.get
    monkeypatch.setattr(pysm3.utils.RemoteData, "get", lambda self, name: asked.add(get(self, name)) or get(self, name))
    found = in_band("d7", band(100))
    assert asked == set(map(str, named))
    expected = pysm3.Sky(8, preset_strings=["d7"], output_unit="uK_CMB").get_emission(100 * units.GHz).value
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-4)


@pytest.mark.parametrize(("preset", "parameter"), [("a2", "exponent"), ("s1", "dust_temperature")])
def test_a_randomization_that_no_preset_can_take_is_refused(preset, parameter, templates):
    one = survey(sky={"kind": "pysm", "presets": [preset]}, randomization={parameter: "pixel"})
    with pytest.raises(CmbnetError, match=f"{parameter}=pixel has no effect"):
        Simulator(one).simulate("test", 0)


def test_draws_per_pixel_are_per_pixel_of_the_map_on_a_finer_template(templates):
    one = survey(sky={"kind": "pysm", "presets": ["d1"]}, randomization={"amplitude": "pixel", "exponent": "none"})
    plain = uk_rj(load_presets(("d1",), 8), 353, 8, 0)
    assert np.std(uk_rj(Simulator(one).galaxy("test", 0), 353, 8, 0) / plain) == pytest.approx(0.088, abs=0.008)
