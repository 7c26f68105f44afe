import pickle
import shutil
import time

import healpy as hp
import numpy as np
import psutil
import pytest
from toy_surveys import TOY, band, chunks, instrument, survey

from cmbnet.errors import CmbnetError
from cmbnet.simulation import skies
from cmbnet.simulation.building import for_testing
from cmbnet.simulation.footprint import read_footprint
from cmbnet.simulation.skies import Simulator, open_skies, prepare_skies, require_room, store_bytes
from cmbnet.simulation.survey import Survey
from cmbnet.sky import priors
from cmbnet.sphere.packed import PackedMap


@pytest.mark.parametrize("fields", ["T", "QU"])
def test_each_band_holds_the_target_cmb_through_its_own_beam(fields):
    measured = np.exp(-np.arange(40) / 15)
    observing = instrument(band(100, 500), band(143, beam=measured))
    exact = survey(instrument=observing, nside=32, fields=fields, sky={"instrument_errors": False})
    sky, target = Simulator(exact).cmb("val", 0)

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
        {"sky": {"instrument_errors": False}},
        {"sky": {"kind": "fixed"}},
        {"sky": {"kind": "fixed"}, "randomization": {"exponent": "none"}},
        {"instrument": TOY.replace(target_fwhm_arcmin=100)},
        {"instrument": TOY.replace(smoothed_fwhm_arcmin=500)},
        *({"instrument": with_band(**{key: value})} for key, value in (("ghz", 350), ("fwhm_arcmin", 1))),
        {"instrument": with_band(beam=(1, 0.9, 0.8))},
        *({"fields": "Q", "instrument": with_band(beam=(1, 0.9, 0.8), pol_beam=(1, 1, end))} for end in (0.7, 0.9)),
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
    with monkeypatch.context() as small, pytest.raises(CmbnetError, match=r"needs [\d.]+ \w+ under"):
        small.setattr("shutil.disk_usage", lambda path: disk)
        require_room(survey(), tmp_path)
    memory = psutil.virtual_memory()._replace(available=10**6)
    monkeypatch.setattr("psutil.virtual_memory", lambda: memory)
    with pytest.raises(CmbnetError, match="B of memory"):
        open_skies(survey(nside=64), "train", tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("count", [10**6, 10**9])
def test_too_many_skies_are_refused_by_arithmetic(count, tmp_path):
    huge = survey(nside=512, skies={"train": count, "val": 1, "test": count})
    start = time.process_time()
    for job in (lambda: prepare_skies(huge, tmp_path), lambda: open_skies(huge, "test", tmp_path)):
        with pytest.raises(CmbnetError, match="skies at Nside 512 needs"):
            job()
    assert time.process_time() - start < 0.5 and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"randomization": {"amplitude": "pixel"}}, "sky=random has none"),
        ({"randomization": {"exponent": "none"}}, "sky=random has none"),
        ({"sky": {"kind": "folder", "folder": "x"}, "randomization": {"exponent": "pixel"}}, "sky=folder has none"),
        ({"sky": {"kind": "fixed", "presets": ["d0"]}}, "sky.presets has no effect"),
        ({"sky": {"folder": "x"}}, "sky.folder has no effect"),
        ({"sky": {"kind": "pysm", "noisy": True}}, "sky.noisy has no effect"),
        ({"region": {"face": 1, "footprint": PackedMap.pack(np.ones(768, bool))}}, "not both"),
        ({"bands": []}, "bands"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(changes, message):
    with pytest.raises(CmbnetError, match=message):
        survey(**changes)


def test_a_released_record_opens_whatever_it_ignored():
    record = survey().plain() | {
        "randomization": {"amplitude": "pixel", "exponent": "none", "dust_temperature": "none"}
    }
    assert Survey.parse(record | {"sky": {"kind": "random", "presets": ["d10"]}}) == survey()
    kept = Survey.parse(record | {"sky": {"kind": "pysm", "presets": ["d10"]}})
    assert (kept.sky.presets, kept.randomization.amplitude) == (("d10",), "pixel")


def test_a_model_of_a_perturbed_template_can_be_tested_on_random_galaxies():
    trained = survey(sky={"kind": "fixed"}, randomization={"amplitude": "pixel"})
    assert for_testing(trained, sky="random", count=5) == survey(skies={"train": 3, "val": 1, "test": 5})
    assert for_testing(trained, sky="pysm").randomization == trained.randomization


@pytest.mark.parametrize("scale", [1, 40000])
def test_a_hit_map_or_weights_give_every_observed_pixel_as_the_region(scale, tmp_path, compose):
    distance = np.degrees(hp.rotator.angdist(hp.pix2vec(16, np.arange(3072)), hp.ang2vec(1.0, 2.0)))
    hp.write_map(tmp_path / "hits.fits", scale * np.clip(1 - distance / 50, 0, 1) ** 2, dtype=np.float32, coord="G")
    region = compose("nside=16", f"region={tmp_path / 'hits.fits'}").survey.region
    np.testing.assert_array_equal(region.footprint.unpack(), distance < 50)
    hp.write_map(tmp_path / "sky.fits", distance - 90, dtype=np.float32)
    with pytest.raises(CmbnetError, match="give a mask, weights or a hit map"):
        read_footprint(str(tmp_path / "sky.fits"), 16)


def test_the_simons_observatorys_hit_map_is_turned_to_galactic_coordinates(sky_data):
    (file,) = (sky_data / "so").glob("*.fits")
    seen = hp.Rotator(coord="CG").rotate_map_pixel((hp.read_map(file) > 0).astype(float))
    footprint = read_footprint(str(file), 64)
    assert footprint[seen > 0.9999].mean() > 0.995 and not footprint[seen < 0.9].any() and footprint.mean() > 0.33
