"""The cut-sky estimators against healpy, the paper's equations, closed forms and Monte Carlo."""

import tracemalloc

import healpy as hp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad
from scipy.special import eval_legendre

from cmbnet.cutsky import Estimator, Method, QmlSpectrum, Response, galactic_bar, low_ell_accuracy, rank, read_theory
from cmbnet.cutsky.estimator import nominal_variance
from cmbnet.cutsky.geometry import extend_mask, move_weights_to_rims, source_holes
from cmbnet.cutsky.grid import Grid
from cmbnet.cutsky.harmonics import from_alm, mode_numbers, to_alm, to_map, tophat_window
from cmbnet.cutsky.ranking import Ranking, Score, rivals_of
from cmbnet.cutsky.statistics import memory_needed
from cmbnet.errors import CmbnetError
from cmbnet.sphere.fits import read_map
from cmbnet.sphere.masks import read_mask

NSIDE, TOP, LMAX = 32, 95, 6
ELL = np.arange(200)
THEORY = np.concatenate([[0, 0], 2 * np.pi * (1000 + 25 * ELL[2:]) / (ELL[2:] * (ELL[2:] + 1))])
RESPONSE = Response(fwhm_arcmin=120, noise_uk_arcmin=500)
SMALL = Method(lmax=LMAX, nside=8, hole_deg2=100)
METHODS = {
    "full_sky": SMALL.replace(estimator="full_sky"),
    "gaussian_ml": SMALL.replace(estimator="gaussian_ml", kernel_deg=20),
    "paper_ml": SMALL.replace(estimator="tophat_ml", setting="paper", kernel_deg=10),
    "paper_wiener": SMALL.replace(setting="paper", kernel_deg=10),
    "fine_ml": SMALL.replace(estimator="tophat_ml"),
    "fine_wiener": SMALL,
}
LEAK_FREE = [name for name, method in METHODS.items() if method.leak_free]


def band(nside, half_width_deg=11):
    longitude, latitude = hp.pix2ang(nside, np.arange(12 * nside**2), lonlat=True)
    return abs(latitude) > half_width_deg * (1 + 0.4 * np.cos(np.radians(longitude)))


def holes(nside):
    """Whole Nside-16 pixels at high latitude."""
    coarse = np.zeros(3072)
    coarse[[3, 200, 201, 450, 700, 2500, 2800, 2950]] = 1
    return hp.ud_grade(coarse, nside) > 0


MASK = (hp.ud_grade(band(16).astype(float), NSIDE) > 0) & ~holes(NSIDE)


def observe(cl, count, seed):
    """Skies made by healpy, with beam, noise, monopole and dipole, and their true coefficients."""
    rng, (ell, m) = np.random.default_rng(seed), hp.Alm.getlm(TOP)
    alm = rng.normal(size=(count, ell.size)) + 1j * rng.normal(size=(count, ell.size)) * (m > 0)
    alm *= np.sqrt(cl[ell] / np.where(m > 0, 2, 1))
    beam = hp.gauss_beam(np.radians(2), TOP)
    maps = np.array([hp.alm2map(one * beam[ell], NSIDE) for one in alm])
    maps += rng.normal(size=maps.shape) * 500 / hp.nside2resol(NSIDE, arcmin=True)
    return maps + 4e4 + np.array([3000, -2000, 900]) @ hp.pix2vec(NSIDE, np.arange(MASK.size)), alm


def total_error(errors):
    return np.mean(np.sum(errors**2, axis=1))


@pytest.fixture(scope="module")
def skies():
    return observe(THEORY, 1500, seed=1)


@pytest.fixture(scope="module")
def estimators():
    return {name: Estimator(MASK, THEORY, method, response=RESPONSE) for name, method in METHODS.items()}


@given(st.integers(2, 9), st.integers(0, 2**32))
def test_real_modes_are_orthonormal_and_match_healpy(lmax, seed):
    modes = np.random.default_rng(seed).normal(size=(lmax + 1) ** 2 - 4)
    alm = to_alm(modes)
    np.testing.assert_allclose(from_alm(alm, lmax), modes)
    np.testing.assert_allclose(to_map(modes, 8), hp.alm2map(alm, 8), atol=1e-10)
    assert hp.alm2cl(alm) @ (2 * np.arange(lmax + 1) + 1) == pytest.approx(modes @ modes)


def test_tophat_window_is_the_mean_of_the_legendre_polynomial():
    rim = np.cos(np.radians(2.5))
    expected = [quad(lambda x, ell=ell: eval_legendre(ell, x), rim, 1)[0] / (1 - rim) for ell in (0, 2, 50, 150)]
    np.testing.assert_allclose(tophat_window(5, 150)[[0, 2, 50, 150]], expected, atol=1e-9)


@given(st.floats(0, 40), st.integers(0, 2**32), st.floats(0, 0.3))
def test_masks_are_extended_exactly(radius_deg, seed, scattered):
    mask = band(8, 25) & (np.random.default_rng(seed).random(768) > scattered)
    vectors = np.transpose(hp.pix2vec(8, np.arange(768)))
    nearest = np.degrees(np.arccos((vectors @ vectors[~mask].T).max(axis=1).clip(-1, 1)))
    np.testing.assert_array_equal(extend_mask(mask, radius_deg), mask & (nearest > radius_deg + 1e-9))


def test_source_holes_are_told_from_the_galaxy_and_filled_from_their_rims():
    gaps = source_holes(MASK, 100)
    np.testing.assert_array_equal(gaps, holes(NSIDE))
    weights = gaps[None] / gaps.sum()
    smooth = hp.pix2vec(NSIDE, np.arange(MASK.size))[2] + 2
    expected = weights @ smooth
    move_weights_to_rims(weights, gaps)
    assert not weights[0, ~MASK].any()
    assert weights @ smooth == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("name", METHODS)
def test_predicted_errors_agree_with_monte_carlo(name, estimators, skies):
    estimator, (maps, alm) = estimators[name], skies
    errors = estimator.modes(maps) - from_alm(alm, LMAX)
    assert total_error(errors) == pytest.approx(estimator.z().sum(), rel=0.05)
    # Whitening tests the correlations too.
    white = np.linalg.solve(np.linalg.cholesky(estimator.covariance), errors.T)
    assert abs(np.cov(white) - np.eye(len(white))).max() < 5 * np.sqrt(2 / len(maps))
    assert white.std() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("name", LEAK_FREE)
@pytest.mark.parametrize("junk", [1e6, np.nan, np.inf, hp.UNSEEN])
def test_tophats_leak_nothing(name, junk, estimators, skies):
    sky = skies[0][0]
    np.testing.assert_array_equal(estimators[name].modes(np.where(MASK, sky, junk)), estimators[name].modes(sky))


def test_binning_keeps_the_errors_right(skies):
    estimator = Estimator(MASK, THEORY, SMALL.replace(grid_nside=16), response=RESPONSE)
    errors = estimator.modes(skies[0]) - from_alm(skies[1], LMAX)
    assert total_error(errors) == pytest.approx(estimator.z().sum(), rel=0.05)


def test_partly_cut_bins_leak_nothing(skies):
    mask = band(NSIDE) & (np.random.default_rng(0).random(MASK.size) > 0.02)
    estimator, sky = Estimator(mask, THEORY, SMALL.replace(grid_nside=16)), skies[0][0]
    np.testing.assert_array_equal(estimator.modes(np.where(mask, sky, np.nan)), estimator.modes(sky))


def test_the_gaussian_leaks_from_the_galaxy_but_not_from_source_holes(estimators):
    assert abs(estimators["gaussian_ml"].bias(100.0 * ~band(NSIDE, 5))).max() > 5
    assert not estimators["gaussian_ml"].bias(1e6 * holes(NSIDE)).any()


@pytest.mark.parametrize("name", ["full_sky", "gaussian_ml", "paper_ml", "fine_ml"])
def test_ml_recovers_a_band_limited_sky_whatever_its_dipole(name):
    alm = to_alm(30 * np.random.default_rng(2).normal(size=45))
    response = Response(fwhm_arcmin=300, pixel_window=True)
    # Averaging a much finer map gives a true pixel window.
    sky = hp.ud_grade(hp.alm2map(hp.almxfl(alm, hp.gauss_beam(np.radians(5), LMAX)), 128), 16)
    sky += 2.7e6 + 3000 * hp.pix2vec(16, np.arange(3072))[0]
    estimator = Estimator(band(16), THEORY, METHODS[name], response=response)
    np.testing.assert_allclose(estimator.alm(sky), alm, atol=0.15)


def test_agrees_with_the_papers_equations_written_out():
    """With no kernel and one pixel per cell, C is exact. A huge variance for ℓ < 2 marginalises them."""
    mask, (ell, _) = band(8), mode_numbers(LMAX)
    vectors = np.transpose(hp.pix2vec(8, np.flatnonzero(mask)))
    power = np.where(np.arange(24) > LMAX, THEORY[:24], 1e8 * (np.arange(24) < 2))
    c = np.polynomial.legendre.legval(vectors @ vectors.T, (2 * np.arange(24) + 1) / (4 * np.pi) * power)
    c += 50 * np.eye(len(c))
    y = np.array([hp.alm2map(alm, 8)[mask] for alm in to_alm(np.eye(ell.size))]).T
    fisher = y.T @ np.linalg.solve(c, y)
    response = Response(noise_uk_arcmin=np.sqrt(50) * hp.nside2resol(8, arcmin=True))
    wiener = Estimator(mask, THEORY, SMALL.replace(regularizer_uk2=0), response=response)
    sky = np.random.default_rng(3).normal(size=768) * 30
    nominal = nominal_variance(mask, THEORY, wiener.method, response=response)
    for estimator, prior, total in zip((wiener.without_prior(), wiener), (0, 1), nominal, strict=True):
        covariance = np.linalg.inv(fisher + np.diag(prior / THEORY[ell]))
        np.testing.assert_allclose(estimator.covariance, covariance, atol=1e-3)
        np.testing.assert_allclose(estimator.modes(sky), covariance @ y.T @ np.linalg.solve(c, sky[mask]), atol=0.01)
        assert total == pytest.approx(np.trace(covariance), rel=1e-3)


def test_constrained_realizations_have_the_spectrum_that_the_wiener_mean_lacks(estimators, skies):
    estimator, rng = estimators["paper_wiener"], np.random.default_rng(4)
    draws = np.array([estimator.realizations(sky, 1, rng=rng)[0] for sky in skies[0][:400]])
    truth = from_alm(skies[1][:400], LMAX)
    assert np.mean(draws**2 / THEORY[estimator.ell]) == pytest.approx(1, abs=0.03)
    assert np.mean(estimator.modes(skies[0][:400]) ** 2 / THEORY[estimator.ell]) < 0.9
    assert total_error(draws - truth) == pytest.approx(2 * estimator.z().sum(), rel=0.08)


def test_qml_is_unbiased_for_a_spectrum_that_is_not_the_theory_and_blind_to_the_cut(skies):
    qml = QmlSpectrum(MASK, THEORY, SMALL, response=RESPONSE)
    spectra = qml.cl(np.where(MASK, skies[0], np.nan))
    np.testing.assert_array_equal(spectra[0], qml.cl(np.where(MASK, skies[0], 1e6))[0])
    assert np.all(abs(spectra.mean(axis=0) - THEORY[qml.ell]) < 3.5 * qml.sigma / np.sqrt(len(spectra)))
    np.testing.assert_allclose(spectra.std(axis=0), qml.sigma, rtol=0.1)
    assert np.all(qml.sigma > THEORY[qml.ell] * np.sqrt(2 / (2 * qml.ell + 1)))

    other = THEORY * np.select([ELL == 2, (ELL > LMAX) & (ELL < 12)], [0.2, 4], 1.3)
    spectra = qml.cl(observe(other, 500, seed=5)[0])
    assert np.all(abs(spectra.mean(axis=0) - other[qml.ell]) < 3.5 * spectra.std(axis=0) / np.sqrt(len(spectra)))


def test_unobserved_pixels_are_filled_for_the_full_sky_estimator_and_raise_its_errors(skies):
    estimator = Estimator(MASK, THEORY, METHODS["full_sky"], response=RESPONSE, observed=MASK)
    errors = estimator.modes(np.where(MASK, skies[0], np.nan)) - from_alm(skies[1], LMAX)
    assert total_error(errors) == pytest.approx(estimator.z().sum(), rel=0.05)


@given(st.lists(st.tuples(st.floats(0, 1e4), st.floats(0, 30)), min_size=1, max_size=6), st.floats(0, 100))
def test_crossovers_name_the_best_estimator_at_every_level(lines, level):
    scores = [Score(SMALL, np.array([variance]), np.array([[bias]])) for variance, bias in lines]
    named = [score for start, score in Ranking(scores, []).crossovers() if start <= level][-1]
    assert named.z(level) == pytest.approx(min(score.z(level) for score in scores), rel=1e-6, abs=1e-9)


def test_ranking_moves_from_the_full_sky_to_the_wiener_filter_as_residuals_grow():
    methods, bar = rivals_of(Method(nside=8)), galactic_bar(band(16))
    faint, bright = (rank(methods, level * bar, band(16), THEORY) for level in (1, 100))
    assert len(faint.scores) == 6
    assert (faint.scores[0].method.estimator, bright.scores[0].method) == ("full_sky", Method(nside=8))
    assert faint.scores[0].z() == pytest.approx(33, rel=0.05)
    assert faint.crossovers()[-1][0] == pytest.approx(100 * bright.crossovers()[-1][0])


def test_low_ell_accuracy_is_the_power_of_the_residuals():
    modes = np.random.default_rng(6).normal(size=(3, 117))
    result = low_ell_accuracy(to_map(modes, 16) + 100, band(16), THEORY, 0)
    assert result["full_sky_z_uk2"] == pytest.approx(np.sum(modes**2) / 3, rel=0.01)
    assert result["best"] == "full sky"
    assert low_ell_accuracy(np.zeros((2, 192)), band(4), THEORY, 0) is None


def test_no_cut_and_a_small_patch():
    assert Estimator(np.ones(3072, bool), THEORY, SMALL).z().sum() < 1e-3 * THEORY[mode_numbers(LMAX)[0]].sum()
    cap = hp.pix2vec(16, np.arange(3072))[2] > 0.7
    wiener = Estimator(cap, THEORY, Method())
    assert np.all(wiener.variance <= THEORY[wiener.ell] * (1 + 1e-9))
    with pytest.raises(CmbnetError, match="hides some modes"):
        wiener.without_prior()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Estimator(np.zeros(3072, bool), THEORY), "empty mask"),
        (lambda: Estimator(np.full(3072, 7.0), THEORY), "are 0 to 1"),
        (lambda: Estimator(np.ones(1000, bool), THEORY), "whole HEALPix map"),
        (lambda: Estimator(band(8), THEORY), "below the working nside"),
        (lambda: Estimator(band(16), -THEORY), "never negative"),
        (lambda: Estimator(band(16, 60), THEORY, SMALL.replace(kernel_deg=60)), "cells for"),
        (lambda: Estimator(band(8), THEORY, SMALL).modes(np.zeros(3072)), "prepared for Nside 8"),
        (lambda: Estimator(band(8), THEORY, SMALL).modes(np.full(768, np.nan)), "observed= False"),
        (lambda: Method.parse({"lmax": 40}), "raise nside"),
        (lambda: Method.parse({"nside": 12}), "power of 2"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(CmbnetError, match=message):
        call()


@pytest.mark.parametrize("form", ["UNSEEN", "NaN", "zero", "masked array"])
def test_maps_without_data_in_some_pixels(form, estimators, skies):
    def without(kept):
        if form == "masked array":
            return np.ma.array(np.where(kept, sky, 1e5), mask=~kept)
        return np.where(kept, sky, {"UNSEEN": hp.UNSEEN, "NaN": np.nan, "zero": 0}[form])

    estimator, sky, patch = estimators["fine_wiener"], skies[0][0], np.arange(MASK.size) < 9000
    if form != "zero":  # a lone zero is a value
        change = estimator.modes(without(np.arange(MASK.size) != 1000)) - estimator.modes(sky)
        assert np.all(abs(change) < 0.2 * np.sqrt(estimator.variance))
    for call in (estimator.modes, QmlSpectrum(MASK, THEORY, SMALL.replace(grid_nside=8)).cl):
        with pytest.raises(CmbnetError, match="observed= False there"):
            call(without(patch))
    coarse = SMALL.replace(grid_nside=8)
    (score,) = rank([coarse], np.zeros(192), MASK, THEORY, values=without(patch)).scores
    np.testing.assert_allclose(score.modes, Estimator(MASK & patch, THEORY, coarse).modes(sky), atol=1e-6)


def test_masks_of_any_type_and_nside(skies):
    coarse, method = band(16), SMALL.replace(grid_nside=16)
    expected = Estimator(hp.ud_grade(coarse, NSIDE), THEORY, method).modes(skies[0][0])
    for mask in (255 * coarse.astype(np.uint8), 0.9 * hp.ud_grade(coarse.astype(float), 64)):
        np.testing.assert_array_equal(Estimator(mask, THEORY, method, map_nside=NSIDE).modes(skies[0][0]), expected)


def test_chi2_has_its_distribution_and_wild_maps_are_refused(estimators, skies):
    estimator, sky = estimators["fine_wiener"], skies[0][0]
    chi2 = estimator.chi2(skies[0][:400])
    assert (chi2.mean(), chi2.std()) == pytest.approx((1, np.sqrt(2 / 45)), abs=0.03)
    with pytest.raises(CmbnetError, match="χ² of"):
        estimator.modes(1000 * sky)
    with pytest.raises(CmbnetError, match="convert it to µK"):
        estimator.modes(sky / 1e6)
    for call in (estimator.modes, QmlSpectrum(MASK, THEORY, SMALL.replace(grid_nside=16)).cl):
        with pytest.raises(CmbnetError, match="bright source in the kept sky, at l = "):
            call(sky + 1e5 * (np.arange(MASK.size) == 1000))


def test_a_theory_must_cover_the_scales_that_the_beam_leaves():
    wide = Response(fwhm_arcmin=360)
    short, whole = (Estimator(band(16), THEORY[:end], SMALL, response=wide).z().sum() for end in (41, None))
    assert short == pytest.approx(whole, rel=0.02)
    with pytest.raises(CmbnetError, match="ends at ℓ = 40"):
        Estimator(MASK, THEORY[:41], SMALL, response=RESPONSE)


@pytest.mark.parametrize("method", [Method(lmax=12), Method(estimator="full_sky", lmax=16)], ids=["cells", "full sky"])
def test_the_estimate_of_memory_is_within_a_factor_of_two(method):
    tracemalloc.start()
    Estimator(MASK, THEORY, method)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.5 < memory_needed(Grid(MASK, method, Response(), None), method).peak / peak < 2


def test_the_papers_ordering_on_wmap_and_a_default_that_halves_its_z(sky_data):
    mask = read_mask(sky_data / "masks/kq85_galaxy_only_APPROX_n128.fits")
    ilc, v_band = (
        read_map(sky_data / "wmap9" / name).values[0]
        for name in ("wmap9_ilc_rebuilt_n128.fits", "wmap_band_smth_imap_r7_9yr_V_v5.fits")
    )
    paper = Method(setting="paper")
    order = [Method(estimator="full_sky"), Method(estimator="gaussian_ml"), Method(), paper]
    order += [paper.replace(estimator="tophat_ml", kernel_deg=width) for width in (None, 10)]
    theory = read_theory(sky_data / "spectra/wmap_lcdm_sz_lens_wmap5_cl_v3.fits")
    scores = rank(order, 0.01 * (ilc - v_band) * ~mask, mask, theory).scores
    assert [score.method for score in scores] == order
    assert scores[0].z() == pytest.approx(33, rel=0.03)
    assert scores[2].z() < scores[3].z() / 2
