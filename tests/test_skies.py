import pickle
import shutil
import subprocess
import sys

import healpy as hp
import numpy as np
import psutil
import pytest
from astropy import units

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Band, Instrument
from cmbnet.report.galaxy import statistics
from cmbnet.simulation import skies
from cmbnet.simulation.skies import Simulator, open_skies, require_room, store_bytes
from cmbnet.simulation.survey import Survey
from cmbnet.sky import priors
from cmbnet.sky.bandpass import response
from cmbnet.sky.components import emission
from cmbnet.sky.pysm import load_presets
from cmbnet.sky.settings import Sky
from cmbnet.sphere.packed import PackedMap
from cmbnet.units import cmb_per_rj


def band(ghz, fwhm_arcmin=0, **more):
    return Band(name=f"{ghz}", ghz=ghz, fwhm_arcmin=fwhm_arcmin, depth_uk_arcmin=30, pol_depth_uk_arcmin=50, **more)


def instrument(*bands, **more):
    return Instrument(**{"name": "Toy/1", "bands": bands, "target_fwhm_arcmin": 200, **more})


TOY = instrument(band(30, 400), band(100, 300), band(143, 200), band(353, 150), default_bands=("100", "143", "353"))


def survey(**changes):
    return Survey.parse({"instrument": TOY, "nside": 8, "skies": {"train": 3, "val": 1, "test": 2}, **changes})


def chunks(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("c.*")}


@pytest.fixture
def templates(sky_data, monkeypatch):
    monkeypatch.setenv("PYSM_LOCAL_DATA", str(sky_data / "pysm"))


def uk_rj(components, ghz, nside, spin):
    return emission(components, response(band(ghz)), (2 if spin else 1, 12 * nside**2)) / cmb_per_rj(ghz)


@pytest.mark.parametrize("fields", ["T", "QU"])
def test_each_band_holds_the_target_cmb_through_its_own_beam(fields):
    measured = np.exp(-np.arange(40) / 15)
    observing = instrument(band(100, 500), band(143, beam=measured))
    sky, target = Simulator(survey(instrument=observing, nside=32, fields=fields)).cmb("val", 0)

    def alm(maps):
        maps = np.vstack([np.zeros_like(maps[0]), maps]) if fields == "QU" else maps[0]
        return hp.almxfl(np.atleast_2d(hp.map2alm(maps.astype(float)))[len(fields) - 1], np.arange(96) <= 50)

    gaussian, smooth = (hp.gauss_beam(np.radians(fwhm / 60), 95, pol=True)[:, len(fields) - 1] for fwhm in (500, 200))
    for maps, beam in zip(sky, (gaussian, np.pad(measured, (0, 56))), strict=True):
        expected = hp.almxfl(alm(target), beam / smooth)
        assert np.linalg.norm(alm(maps) - expected) < 2e-3 * np.linalg.norm(expected)


def test_splits_and_skies_share_no_cmb_and_no_galaxy():
    simulator = Simulator(survey(nside=16))
    draws = [("train", 0), ("train", 1), ("val", 0), ("test", 0)]
    targets = [simulator.simulate(*draw)[1][0] for draw in draws]
    assert np.abs(np.corrcoef(targets) - np.eye(4)).max() < 0.4
    assert len({simulator.cosmology(*draw) for draw in draws}) == 4
    assert len({simulator.galaxy(*draw)[0].amplitude.sum() for draw in draws}) == 4


@pytest.mark.parametrize("kind", ["random", "fixed"])
def test_content_depends_on_neither_parts_nor_threads(kind, tmp_path, monkeypatch):
    wanted = survey(nside=32, sky={"kind": kind}, fields="QU")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    whole = open_skies(wanted, "train", tmp_path / "whole")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert open_skies(wanted, "train", tmp_path / "parts", part=(1, 2)).store.missing() == [0, 2]
    parts = open_skies(wanted, "train", tmp_path / "parts", part=(0, 2))
    assert chunks(whole.path) == chunks(parts.path) != {}


def test_a_band_subset_reads_its_bands_from_the_same_store(tmp_path, monkeypatch):
    subset = survey(bands=("353", "100"))
    sky, target = Simulator(subset).simulate("test", 1)
    everything = open_skies(survey(), "test", tmp_path)
    monkeypatch.setattr(skies, "Simulator", None)
    opened = pickle.loads(pickle.dumps(open_skies(subset, "test", tmp_path)))
    assert (opened.path, len(opened)) == (everything.path, 2)
    assert [path.name for path in opened.path.parent.iterdir()] == ["test-2"]
    assert opened.path.parent.name.startswith("toy_1-random-T-nside8-")
    for stored, direct in zip(opened.read(1), (sky, target), strict=True):
        np.testing.assert_array_equal(subset.layout().unflatten(stored), direct)


def test_a_store_is_named_by_exactly_what_determines_it(tmp_path, monkeypatch):
    def folder(**changes):
        return open_skies(survey(**changes), "val", tmp_path).path.parent

    def with_band(**changes):
        return TOY.replace(bands=(*TOY.bands[:3], TOY.bands[3].replace(**changes)))

    north = PackedMap.pack(np.arange(768) < 100)
    unchanged = [
        {"noise": {"level": 0.5}},
        {"mask": north},
        {"instrument": with_band(depth_uk_arcmin=1)},
        {"randomization": {"amplitude": "pixel"}},
        {"sky": {"presets": ["d0"]}},
        {"skies": {"train": 9, "val": 2, "test": 2}},
    ]
    assert {folder(**changes) for changes in unchanged} == {folder()}
    assert folder(fields="Q") == folder(fields="U") == folder(fields="QU")
    changed = [
        {},
        {"seed": 1},
        {"nside": 16},
        {"fields": "Q"},
        {"bands": ("30",)},
        {"region": {"face": 0}},
        {"region": {"footprint": north}},
        {"sky": {"kind": "fixed"}},
        {"sky": {"kind": "fixed"}, "randomization": {"exponent": "none"}},
        {"instrument": TOY.replace(target_fwhm_arcmin=100)},
        {"instrument": TOY.replace(smoothed_fwhm_arcmin=500)},
        *({"instrument": with_band(**{key: value})} for key, value in (("ghz", 350), ("fwhm_arcmin", 1))),
        {"instrument": with_band(beam=(1, 0.9, 0.8))},
        {"instrument": with_band(bandpass=((300, 1), (400, 1)))},
    ]
    folders = [folder(**changes) for changes in changed]
    monkeypatch.setitem(priors.PRIORS["dust"], "beta", priors.Uniform(1, 2))
    folders.append(folder())
    monkeypatch.setattr(skies, "VERSION", 0)
    assert len({*folders, folder()}) == len(changed) + 2


def test_a_patch_stores_its_own_pixels_of_the_same_sky(tmp_path):
    patch = survey(region={"face": 4})
    sky, _ = open_skies(patch, "val", tmp_path).read(0)
    np.testing.assert_array_equal(sky, patch.layout().flatten(Simulator(survey()).simulate("val", 0)[0]))
    written = sum(map(len, chunks(tmp_path).values()))
    assert written == 4 * (4 * 64 + 4)
    assert (store_bytes(patch), store_bytes(patch, tmp_path)) == (6 * written, 5 * written)


def test_jobs_that_cannot_fit_are_refused_before_anything_is_written(tmp_path, monkeypatch):
    disk = shutil.disk_usage(tmp_path)._replace(free=store_bytes(survey()) - 1)
    with monkeypatch.context() as small, pytest.raises(CmbnetError, match=r"needs [\d.]+ GB under"):
        small.setattr("shutil.disk_usage", lambda path: disk)
        require_room(survey(), tmp_path)
    memory = psutil.virtual_memory()._replace(available=10**6)
    monkeypatch.setattr("psutil.virtual_memory", lambda: memory)
    with pytest.raises(CmbnetError, match="GB of memory"):
        open_skies(survey(nside=64), "train", tmp_path)
    assert not list(tmp_path.iterdir())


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
    theirs = pysm3.Sky(32, preset_strings=sky["presets"], output_unit="uK_CMB")
    dust, synchrotron = theirs.components
    drawn = [component.spectrum.exponent for component in simulator.galaxy("test", 0)]
    factors = drawn[0][0] / (dust.mbb_index[0].value - 2), drawn[1][0] / synchrotron.pl_index[0].value
    assert all(0.005 < abs(factor - 1) <= 0.2 for factor in factors)
    dust.mbb_index = (dust.mbb_index - 2) * factors[0] + 2
    synchrotron.pl_index = synchrotron.pl_index * factors[1]
    galaxy = simulator.simulate("test", 0)[0] - simulator.cmb("test", 0)[0]
    for ours, (ghz, nus) in zip(galaxy, passes.items(), strict=True):
        expected = hp.smoothing(theirs.get_emission(nus * units.GHz, nus / ghz).value, fwhm=np.radians(5))
        expected = expected[1:] if fields == "QU" else expected[:1]
        assert np.std(ours - expected) < 5e-3 * np.std(expected)


def test_a_preset_with_its_own_law_is_repeatable_and_leaves_numpys_state(templates, caplog):
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    first, second, plain = (uk_rj(load_presets((preset,), 8), 353, 8, 0) for preset in ("d6", "d6", "d1"))
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(before, np.random.get_state()[1])  # noqa: NPY002
    np.testing.assert_allclose(first, plain, rtol=0.3)
    assert "only its amplitude can be randomized" in caplog.text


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


@pytest.mark.parametrize(("preset", "message"), [("d99", "no preset 'd99'"), ("c1", "is a CMB"), ("d2", "downloaded")])
def test_unusable_presets_get_one_line(preset, message, tmp_path, monkeypatch):
    def offline(name, **options):
        raise OSError("no route")

    monkeypatch.setattr("astropy.utils.data.get_pkg_data_filename", offline)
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
