import logging

import healpy as hp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmbnet.errors import CmbnetError
from cmbnet.sky.cmb import fiducial_spectra
from cmbnet.sphere.layout import one_face
from cmbnet.sphere.masks import galactic_mask
from cmbnet.sphere.spectra import SpectrumEstimator, cross_spectrum
from cmbnet.sphere.transforms import filter_alm, synthesis, white_alm


def sky(nside, spectra, seed):
    alm = white_alm(3 * nside - 1, np.random.default_rng(seed), shape=(len(spectra),))
    return synthesis(filter_alm(alm, np.sqrt(spectra)), nside)


def theory(nside, spin):
    spectra = fiducial_spectra(3 * nside - 1)
    return spectra[1:3] if spin else spectra[:1]


def auto(estimator, maps):
    alm = estimator.alm(maps)
    return estimator.cross(alm, alm)


def disc(nside, colatitude_deg, radius_deg):
    centre = hp.ang2vec(np.radians(colatitude_deg), 0)
    return centre @ hp.pix2vec(nside, np.arange(12 * nside**2)) > np.cos(np.radians(radius_deg))


@given(st.integers(0, 20), st.integers(0, 1000))
def test_cross_spectrum_matches_healpy(lmax, seed):
    first, second = white_alm(lmax, np.random.default_rng(seed), shape=(2,))
    expected = hp.alm2cl(first.astype(complex), second.astype(complex))
    np.testing.assert_allclose(cross_spectrum(first, second), expected, atol=1e-5)


@pytest.mark.parametrize("spin", [0, 2])
def test_full_sky_gives_the_skys_own_spectrum_at_every_multipole(spin):
    spectra = theory(32, spin)[[0] * (2 if spin else 1)]
    alm = filter_alm(white_alm(64, np.random.default_rng(0), shape=(len(spectra),)), np.sqrt(spectra[:, :65]))
    estimator = SpectrumEstimator(32, mask=np.ones(12 * 32**2, bool), spin=spin, lmax=64)
    expected = [hp.alm2cl(one.astype(complex))[2:] for one in alm]
    np.testing.assert_allclose(auto(estimator, synthesis(alm, 32)), expected, rtol=2e-3)
    np.testing.assert_allclose(estimator.ell, np.arange(2, 65))
    np.testing.assert_allclose(estimator.modes, 2 * np.arange(2, 65) + 1)
    np.testing.assert_allclose(estimator.bin(spectra), spectra[:, 2:65])


@pytest.mark.parametrize("spin", [0, 2])
@pytest.mark.parametrize("mask", [galactic_mask(64), one_face(64, 4).footprint], ids=["galactic", "face"])
def test_masked_spectra_are_unbiased_and_scatter_as_their_modes_say(mask, spin):
    spectra, count = theory(64, spin), 80
    estimator = SpectrumEstimator(64, mask=mask, spin=spin, lmax=128)
    found = np.array([auto(estimator, sky(64, spectra, seed)) for seed in range(count)])
    expected = estimator.bin(spectra)
    assert np.all(np.abs(found.mean(axis=0) - expected) < 4 * found.std(axis=0) / np.sqrt(count))
    high = estimator.ell > 60
    at_centres = np.array([np.interp(estimator.ell, np.arange(192), one) for one in spectra])
    np.testing.assert_allclose(expected[:, high], at_centres[:, high], rtol=0.15)
    scatter = found.std(axis=0) / expected / np.sqrt(2 / estimator.modes)
    assert 0.85 < scatter[0, high].mean() < 1.3


@pytest.mark.parametrize(
    "mask",
    [one_face(128, 0).footprint, one_face(128, 4).footprint, disc(128, 70, 25), galactic_mask(128)],
    ids=["polar face", "equatorial face", "disc", "galactic"],
)
def test_a_pure_e_sky_gives_under_five_percent_of_lensing_bb(mask):
    spectra = theory(128, 2)
    estimator = SpectrumEstimator(128, mask=mask, spin=2)
    for seed in range(4):
        leaked = auto(estimator, sky(128, spectra * [[1], [0]], seed))[1] / estimator.bin(spectra)[1]
        assert np.abs(leaked[estimator.edges[1:] > 50]).max() < 0.05


def test_a_polar_face_is_pure_and_unbiased_to_1500_at_nside_512():
    spectra = theory(512, 2) * hp.gauss_beam(np.radians(10.7 / 60), 1535) ** 2
    estimator = SpectrumEstimator(512, mask=one_face(512, 0).footprint, spin=2, lmax=1500)
    ee, bb = auto(estimator, sky(512, spectra * [[1], [0]], 0)) / estimator.bin(spectra)
    assert np.abs(bb[estimator.edges[1:] > 50]).max() < 0.05
    assert ee[estimator.ell > 1300].mean() == pytest.approx(1, abs=0.04)


def test_a_footprint_inside_a_polar_cap_is_warned_of_aliasing(caplog):
    with caplog.at_level(logging.WARNING):
        SpectrumEstimator(32, mask=disc(32, 0, 40), spin=2, lmax=50)
        assert not caplog.text
        SpectrumEstimator(32, mask=disc(32, 0, 40), spin=2, lmax=95, bin_width=15)
    assert "aliased" in caplog.text


@pytest.mark.parametrize("spin", [0, 2])
def test_masked_pixels_dont_matter(spin):
    mask, maps = galactic_mask(32), sky(32, theory(32, spin), 0)
    estimator = SpectrumEstimator(32, mask=mask, spin=spin)
    np.testing.assert_array_equal(auto(estimator, np.where(mask, maps, np.nan)), auto(estimator, maps))


def test_bad_input_is_refused():
    for options, message in [
        ({"spin": 1}, "spin"),
        ({"lmax": 48}, "lmax"),
        ({"bin_width": 0}, "bin_width"),
        ({"mask": np.zeros(3072, bool)}, "keeps some"),
        ({"mask": np.ones(768, bool)}, "Nside 16"),
        ({"mask": disc(16, 90, 8), "spin": 2}, "wider mask"),
    ]:
        with pytest.raises(CmbnetError, match=message):
            SpectrumEstimator(16, **options)
    with pytest.raises(CmbnetError, match="shape"):
        SpectrumEstimator(16).alm(np.zeros((2, 3072)))
    with pytest.raises(CmbnetError, match="NaN"):
        SpectrumEstimator(16).alm(np.full((1, 3072), np.nan))
