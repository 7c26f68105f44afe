import json
import os
import pickle
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import healpy as hp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmbnet.errors import CmbnetError
from cmbnet.instrument.files import load_instrument
from cmbnet.settings import digest
from cmbnet.simulation.noise import load_noise, noise_of, open_noise
from cmbnet.simulation.noise_folder import realisations_of
from cmbnet.simulation.survey import Survey
from cmbnet.store import ArraySpec, Store

made = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("stand_ins.py"))))
ARCMIN = np.radians(1 / 60)


def survey(noise=None, *, instrument="planck", nside=32, bands=("143", "217"), fields="T", sky="fixed"):
    observed = load_instrument(instrument).select(bands)
    noise = load_noise(noise or {}, observed, nside, stokes=fields)
    skies = {"train": 1, "val": 1, "test": 2}
    built = Survey(instrument=observed, nside=nside, fields=fields, noise=noise, sky={"kind": sky}, skies=skies)
    return Survey.parse(built.plain())


def mean_spectrum(source, band, count=20):
    return np.mean([hp.anafast(source.draw("train", index)[band, 0], iter=0) for index in range(count)], axis=0)


def test_white_noise_has_each_depth_and_is_independent(tmp_path):
    source = open_noise(survey({"level": 0.5}, fields="QU"), tmp_path)
    noise = source.draw("train", 0)
    expected = 0.5 * np.array([[70.2], [105]]) / hp.nside2resol(32, arcmin=True)
    assert noise.dtype == np.float32
    np.testing.assert_allclose(noise.std(axis=-1), np.tile(expected, 2), rtol=0.03)
    np.testing.assert_allclose(source.pixel_sigma[..., 0], expected, rtol=1e-6)
    others = [source.draw(*key)[0, 0] for key in (("val", 0), ("test", 0), ("train", 1), ("train", 0, 1))]
    assert np.abs(np.corrcoef([*noise.reshape(4, -1), *others]) - np.eye(8)).max() < 0.04


@pytest.mark.parametrize("kind", ["white", "one_over_f"])
def test_a_band_has_the_same_noise_in_any_subset(tmp_path, kind):
    both = pickle.loads(pickle.dumps(open_noise(survey({"kind": kind}), tmp_path)))
    alone = open_noise(survey({"kind": kind}, bands=("217",)), tmp_path)
    assert np.array_equal(both.draw("test", 3)[1], alone.draw("test", 3)[0])
    assert not open_noise(survey({"kind": kind, "level": 0}), tmp_path).draw("test", 3).any()


def test_one_over_f_spectrum_and_scan_pattern(tmp_path):
    source = open_noise(survey({"kind": "one_over_f"}), tmp_path)
    ell = np.arange(10, 70)
    ratio = mean_spectrum(source, 0)[ell] / ((33 * ARCMIN) ** 2 * (1 + (62 / ell) ** 1.36))
    np.testing.assert_allclose(ratio.reshape(3, -1).mean(axis=1), 1, atol=0.05)
    assert source.pixel_sigma is None
    sigma = open_noise(survey({"kind": "one_over_f", "ell_knee": 0}), tmp_path).pixel_sigma[0, 0]
    ecliptic_pole = hp.ang2vec(96.38, 29.81, lonlat=True)
    assert abs(np.dot(hp.pix2vec(32, sigma.argmin()), ecliptic_pole)) > 0.999
    assert sigma.max() > 2 * sigma.min()


def test_smoothing_shapes_the_noise(tmp_path):
    source = open_noise(survey(instrument="wmap9", bands=("W",), nside=64), tmp_path)
    window = hp.gauss_beam(60 * ARCMIN, 191) / hp.gauss_beam(13.2 * ARCMIN, 191)
    ratio = mean_spectrum(source, 0, 8) / (415 * ARCMIN * window) ** 2
    np.testing.assert_allclose(ratio[20:140].reshape(3, -1).mean(axis=1), 1, atol=0.04)
    assert source.pixel_sigma is None


def test_wmap_noise_is_near_that_of_the_real_maps(sky_data, tmp_path):
    """V - W has no CMB, and little else than noise at high latitude and small scales."""
    v, w = (1e3 * hp.read_map(sky_data / f"wmap9/wmap_band_smth_imap_r7_9yr_{band}_v5.fits") for band in "VW")
    simulated = open_noise(survey(instrument="wmap9", bands=("V", "W"), nside=128), tmp_path).draw("test", 0)[:, 0]
    weight = np.clip(np.abs(hp.pix2vec(128, np.arange(v.size))[2]) - 0.5, 0, 0.2)
    real, ours = (hp.anafast((a - b) * weight, iter=0)[80:200].sum() for a, b in ((v, w), simulated))
    assert 0.8 < np.sqrt(ours / real) < 1  # the real difference also holds radio sources


@pytest.fixture
def planck_file(tmp_path):
    """At Nside 64, with 4 times the hits in the north, where the variance per pixel is 1 µK² in I."""
    north = hp.ud_grade(1.0 * (np.arange(12) < 4), 64) > 0.5
    hits = np.where(north, 400, 100).astype(np.int32)
    path = made.write_planck(tmp_path / "143.fits", np.zeros((3, north.size)), 143, hits=hits, variance_uk2=400 / hits)
    return str(path), hp.ud_grade(1.0 * north, 32) > 0.5


def test_variance_maps(tmp_path, planck_file):
    path, north = planck_file
    for fields, scales in (("T", [[1]]), ("QU", [[2], [3]])):
        settings = survey(
            {"kind": "variance", "maps": [path], "max_nside": 16, "ell_knee": 0}, bands=("143",), fields=fields
        )
        source = open_noise(settings, tmp_path)
        expected = np.where(north, 1, 2) * np.array(scales) / 2  # four fine pixels average into one
        np.testing.assert_allclose(source.pixel_sigma[0], expected, rtol=1e-5)
        assert np.std(source.draw("val", 0)[0] / expected) == pytest.approx(1, abs=0.03)
    with pytest.raises(CmbnetError, match=r"noise\.unit="):
        survey({"kind": "variance", "maps": [path], "unit": "mK"}, bands=("143",))
    with pytest.raises(CmbnetError, match="one for each of planck's bands 143, 217"):
        survey({"kind": "variance", "maps": [path]})


def test_hit_maps_keep_the_mean_depth_and_need_no_file_later(tmp_path, planck_file):
    path, north = planck_file
    settings = survey({"kind": "hits", "maps": [path], "ell_knee": 0}, bands=("143",))
    Path(path).unlink()
    sigma = open_noise(settings, tmp_path).pixel_sigma[0, 0]
    assert np.sqrt(np.average(sigma**2, weights=1 + 3 * north)) == pytest.approx(
        33 / hp.nside2resol(32, arcmin=True), rel=1e-4
    )
    assert sigma[~north].mean() / sigma[north].mean() == pytest.approx(2, rel=1e-4)


@pytest.mark.parametrize(
    ("column", "stated", "given", "power", "per_uk"),
    [
        ("T", "uK^-2", None, -2, 1), ("T", "1/uK2", None, -2, 1), ("II_COV", "(mK_CMB)**-2", None, -2, 1e-3),
        ("IVAR", "K_CMB", None, -2, 1e-6), ("T", None, "uK^-2", -2, 1), ("T", None, "K_CMB", 2, 1e-6),
        ("T", "K^{2}", None, 2, 1e-6), ("I_RMS", "uK", None, 1, 1), ("T", "mK", None, 1, 1e-3),
        ("T", "mK", None, 2, 1e-3), ("T", "(MJy sr-1)^2", None, 2, 287.45e-6), ("T", "uK^2", "uK^1", 1, 1),
    ],
)  # fmt: skip
def test_variance_in_any_power(tmp_path, column, stated, given, power, per_uk):
    sigma = 153.6 / hp.nside2resol(32, arcmin=True) * np.linspace(0.8, 1.2, 12 * 32**2)
    path = made.write_table(tmp_path / "v.fits", {column: ((sigma * per_uk) ** power, "D", stated)}, ORDERING="RING")
    settings = survey({"kind": "variance", "maps": [str(path)], "unit": given, "ell_knee": 0}, bands=("353",))
    np.testing.assert_allclose(open_noise(settings, tmp_path).pixel_sigma[0, 0], sigma, rtol=1e-5)


@pytest.mark.parametrize(
    ("kind", "column", "unit", "fields", "message"),
    [
        ("variance", "IVAR", "uK^2", "T", "contradicts"),
        ("variance", "II_COV", "uK^2", "QU", "no variance of QU"),
        ("variance", "T", "uK", "T", "its true unit"),  # as near to the band's depth as σ as it is as σ²
        ("hits", "T", "uK^2", "T", "not hits"),
    ],
)
def test_maps_that_cannot_give_the_depth(tmp_path, kind, column, unit, fields, message):
    path = made.write_table(tmp_path / "v.fits", {column: (np.full(12288, 1.5), "E", unit)}, ORDERING="RING")
    with pytest.raises(CmbnetError, match=message):
        survey({"kind": kind, "maps": [str(path)]}, bands=("353",), fields=fields)


def test_noise_maps_are_checked_against_the_bands(tmp_path, planck_file):
    other = made.write_planck(tmp_path / "b.fits", np.zeros((3, 12288)), 217)
    with pytest.raises(CmbnetError, match=r"b.fits is band 217 by its header"):
        survey({"kind": "hits", "maps": [str(other), planck_file[0]]})
    with pytest.raises(CmbnetError, match="stands for band 217"):
        survey({"kind": "variance", "maps": [planck_file[0]] * 2})
    assert set(survey({"kind": "hits", "maps": [planck_file[0]] * 2}).noise.depths) == {"143", "217"}


def hit_weighted_depth(path, tmp_path, nside):
    sigma = open_noise(
        survey({"kind": "hits", "maps": [str(path)], "ell_knee": 0}, bands=("143",), nside=nside), tmp_path
    )
    vectors = hp.Rotator(coord=["G", "C"])(hp.pix2vec(nside, np.arange(12 * nside**2)))
    hits = hp.ud_grade(hp.read_map(path), nside)[hp.vec2pix(nside, *vectors)]
    return np.sqrt(np.average(sigma.pixel_sigma[0, 0] ** 2, weights=hits)) * hp.nside2resol(nside, arcmin=True)


def test_a_barely_seen_rim_does_not_set_the_depth(tmp_path):
    x = hp.pix2vec(64, np.arange(12 * 64**2))[0]
    hp.write_map(tmp_path / "hits.fits", np.where(x > 0.3, np.exp(12 * x), 0), coord="C", dtype=np.float32)
    assert hit_weighted_depth(tmp_path / "hits.fits", tmp_path, 32) == pytest.approx(33, rel=0.03)


def test_the_depth_on_a_real_hit_map(sky_data, tmp_path):
    assert hit_weighted_depth(sky_data / "so/norm_nHits_SA_35FOV.fits", tmp_path, 64) == pytest.approx(33, rel=0.03)


def test_knees_apply_with_maps_of_depth_and_by_default(tmp_path):
    mine = {"bands": [{"ghz": 90, "fwhm_arcmin": 9, "depth_uk_arcmin": 20, "ell_knee": 50, "alpha": 2}]}
    variance = np.full(12288, (20 / hp.nside2resol(32, arcmin=True)) ** 2)
    maps = [str(made.write_table(tmp_path / "v.fits", {"T": (variance, "E", None)}, ORDERING="RING"))]
    ell = np.arange(10, 70)
    for config, knee in (
        ({"kind": "hits", "maps": maps}, 50),
        ({"kind": "variance", "maps": maps, "unit": "uK", "ell_knee": 20}, 20),
        ({"kind": "instrument"}, 50),
        ({"kind": "white"}, 0),
    ):
        source = open_noise(survey(config, instrument=mine, bands=None), tmp_path)
        ratio = mean_spectrum(source, 0)[ell] / ((20 * ARCMIN) ** 2 * (1 + (knee / ell) ** 2))
        np.testing.assert_allclose(ratio.reshape(3, -1).mean(axis=1), 1, atol=0.05)
    assert noise_of(survey({"kind": "instrument"})) == survey({"kind": "white"}).noise


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"kind": "white", "ell_knee": 50}, "ell_knee has no effect with noise=white"),
        ({"kind": "white", "folder": "x"}, "use noise=folder"),
        ({"kind": "folder", "folder": "x", "alpha": 2}, "alpha has no effect"),
        ({"kind": "hits", "maps": ["a", "b"], "unit": "K"}, "unit has no effect"),
        ({"kind": "instrument", "alpha": 2}, "without a knee"),
        ({"kind": "one_over_f"}, "none of the bands 30, 44 has an ell_knee"),
    ],
)
def test_options_without_effect_are_refused(config, message):
    with pytest.raises(CmbnetError, match=message):
        survey(config, bands=("30", "44"))


@given(st.integers(3, 400))
def test_splits_share_no_realisation(count):
    pools = [realisations_of(split, count) for split in ("train", "val", "test")]
    assert all(pools) and sorted(index for pool in pools for index in pool) == list(range(count))
    assert set(pools[2]) <= set(realisations_of("test", count + 7))


def test_a_folder_is_converted_once(tmp_path):
    folder, data = tmp_path / "ffp10 [é]", tmp_path / "data"
    folder.mkdir()
    truth = np.random.default_rng(0).standard_normal((2, 12, 768)).astype(np.float32) / 10
    for band, realisations in zip((143, 217), truth, strict=True):
        for index, noise in enumerate(realisations):
            name = f"ffp10_noise_{band}_full_map_mc_{index:05d}.fits"
            hp.write_map(folder / name, [noise * 1e-6] * 3, column_units="K_CMB", dtype=np.float32)
    config = {"kind": "folder", "folder": str(folder), "level": 2}
    with pytest.raises(CmbnetError, match=r"noise\.unit="):
        open_noise(survey(config | {"unit": "uK"}, nside=8), data)
    with pytest.raises(CmbnetError, match="has 0 files"):
        open_noise(survey(config, nside=8, bands=("100",)), data)
    first = open_noise(survey(config, nside=8), data).draw("train", 5)
    shutil.rmtree(folder)
    source = pickle.loads(pickle.dumps(open_noise(survey(config, nside=8), data)))
    assert np.array_equal(source.draw("train", 5), first)
    assert np.array_equal(open_noise(survey(config, nside=8, bands=("217",)), data).draw("train", 5), first[1:])

    def used(split):
        draws = (source.draw(split, index) / 2 for index in range(60))
        return {int(np.flatnonzero(np.isclose(truth, draw, atol=1e-6).all(axis=(0, 2)))[0]) for draw in draws}

    assert (used("test"), used("val"), used("train")) == ({0, 10}, {1, 11}, set(range(2, 10)))
    with pytest.raises(CmbnetError, match="no such folder"):
        open_noise(survey(config, nside=8), tmp_path / "other")


class Folder:
    """Realisations at Nside 8, each of which is known by its seed."""

    def __init__(self, root):
        self.path, self.data = root / "noise", root / "data"
        self.path.mkdir()

    @staticmethod
    def noise(seed):
        return np.random.default_rng(seed).standard_normal(768).astype(np.float32) / 10

    def write(self, name, seeds, *, scale=1):
        for index, seed in enumerate(seeds):
            hp.write_map(self.path / name.format(index), scale * self.noise(seed), column_units="uK", overwrite=True)

    def open(self, bands=("143",)):
        return open_noise(survey({"kind": "folder", "folder": str(self.path)}, nside=8, bands=bands), self.data)

    def seeds(self, split, draw=0, bands=("143",)):
        source = self.open(bands)
        by_value = {self.noise(seed)[0]: seed for seed in range(50)}
        return [by_value[source.draw(split, index, draw)[0, 0, 0]] for index in range(20)]


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def test_the_folders_present_files_are_used(folder):
    folder.write("n_143_{}.fits", range(4))
    assert set(folder.seeds("train")) == {2, 3}
    first = folder.path / "n_143_0.fits"
    before = first.stat()
    folder.write("n_143_0.fits", [9])
    os.utime(first, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert set(folder.seeds("test")) == {9}
    folder.write("n_143_4.fits", [4])
    assert set(folder.seeds("train")) == {2, 3, 4}
    (folder.path / "n_143_3.fits").unlink()
    assert set(folder.seeds("train")) == {2, 4}
    next(folder.data.glob("*.json")).write_text('{"form')
    assert set(folder.seeds("train")) == {2, 4}


@pytest.mark.parametrize("count", [3, 10, 11])
def test_half_missions_get_two_realisations_that_training_never_sees(folder, count):
    folder.write("n_143_{:02}.fits", range(count))
    first, second = folder.seeds("test"), folder.seeds("test", 1)
    assert all(a != b for a, b in zip(first, second, strict=True))
    assert not {*first, *second} & {*folder.seeds("train")}


def test_ffp10s_names(folder):
    for offset, part in enumerate(
        ("noise_030_full", "noise_030_hm1", "noise_030_hm2", "noise_030_oe1", "cmb_030_full")
    ):
        folder.write(f"ffp10_{part}_map_mc_{{:05}}.fits", range(10 * offset, 10 * offset + 3))
    assert [set(folder.seeds(split, bands=("30",))) for split in ("test", "val", "train")] == [{0}, {1}, {2}]
    for path in folder.path.glob("*full*"):
        path.unlink()
    with pytest.raises(CmbnetError, match=r"hm1.*hm2.*noise.pattern="):
        folder.open(("30",))


def test_copies_of_a_realisation_are_refused_every_time(folder):
    folder.write("n_143_{}.fits", [0, 1, 2])
    folder.write("n_217_{}.fits", [3, 4, 0], scale=2)
    folder.write("n_353_{}.fits", [5, 6, 5])
    for _ in range(2):
        with pytest.raises(CmbnetError, match=r"n_143_0.fits and n_217_2.fits .* same noise"):
            folder.open(("143", "217"))
        with pytest.raises(CmbnetError, match=r"n_353_0.fits and n_353_2.fits"):
            folder.open(("353",))


def test_a_conversion_in_format_1_opens_without_its_folder(folder):
    files = {f"n_143_{index}.fits": 8640 for index in range(3)}
    recipe = {"folder": str(folder.path), "files": files, "stokes": "T", "unit": None, "nside": 8, "ghz": 143.0}
    recipe["mjy_sr_per_k"] = 371.74
    path, spec = folder.data / f"noise-n8-{digest(recipe)}.zarr", ArraySpec((1, 768), (1, 768))
    Store(path, recipe=recipe, length=3, arrays={"noise": spec}).fill(
        lambda index: {"noise": folder.noise(index)[None]}
    )
    (folder.data / f"noise-files-{digest([str(folder.path), '*_143_*.fits*'])}.json").write_text(json.dumps(files))
    folder.path.rmdir()
    assert [set(folder.seeds(split)) for split in ("test", "val", "train")] == [{0}, {1}, {2}]
