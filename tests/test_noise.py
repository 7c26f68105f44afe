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
from cmbnet.simulation.noise import load_noise, open_noise
from cmbnet.simulation.noise_folder import realisations_of
from cmbnet.simulation.survey import Survey

made = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("stand_ins.py"))))
ARCMIN = np.radians(1 / 60)


def survey(noise=None, *, instrument="planck", nside=32, bands=("143", "217"), fields="T"):
    observed = load_instrument(instrument).select(bands)
    noise = load_noise(noise or {}, observed, nside, stokes=fields)
    built = Survey(
        instrument=observed, nside=nside, fields=fields, noise=noise, skies={"train": 1, "val": 1, "test": 2}
    )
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
        settings = survey({"kind": "variance", "maps": [path], "max_nside": 16}, bands=("143",), fields=fields)
        source = open_noise(settings, tmp_path)
        expected = np.where(north, 1, 2) * np.array(scales) / 2  # four fine pixels average into one
        np.testing.assert_allclose(source.pixel_sigma[0], expected, rtol=1e-5)
        assert np.std(source.draw("val", 0)[0] / expected) == pytest.approx(1, abs=0.03)
    with pytest.raises(CmbnetError, match=r"noise\.unit="):
        survey({"kind": "variance", "maps": [path], "unit": "mK"}, bands=("143",))
    with pytest.raises(CmbnetError, match="one for each of the bands 143, 217"):
        survey({"kind": "variance", "maps": [path]})


def test_hit_maps_keep_the_mean_depth_and_need_no_file_later(tmp_path, planck_file):
    path, north = planck_file
    settings = survey({"kind": "hits", "maps": [path]}, bands=("143",))
    Path(path).unlink()
    sigma = open_noise(settings, tmp_path).pixel_sigma[0, 0]
    assert np.sqrt(np.mean(sigma**2)) == pytest.approx(33 / hp.nside2resol(32, arcmin=True), rel=1e-4)
    assert sigma[~north].mean() / sigma[north].mean() == pytest.approx(2, rel=1e-4)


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
