import healpy as hp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Instrument
from cmbnet.prediction import predict
from cmbnet.prediction import spectra as cleaned_spectra
from cmbnet.sky.cmb import fiducial_spectra
from cmbnet.spectra import DlEstimator
from cmbnet.sphere.holes import fill_cut, hole_sizes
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


@pytest.mark.parametrize(("mask", "last"), [(None, 160), (disc(64, 0, 40), 112)], ids=["full sky", "polar cap"])
def test_no_bin_is_aliased(mask, last):
    estimator, white = SpectrumEstimator(64, mask=mask, spin=2), np.ones(192) * (np.arange(192) > 1)
    assert estimator.lmax == estimator.edges[-1] - 1 == last
    leaked = auto(estimator, sky(64, np.array([white, 0 * white]), 0))[1]
    assert np.abs(leaked[estimator.ell > 50]).max() < 0.05 / 300


def holey(nside, count, radius_pixels):
    """A mask with so many round holes, at random places."""
    kept = np.ones(12 * nside**2, bool)
    for pixel in np.random.default_rng(1).choice(kept.size, count, replace=False):
        kept[hp.query_disc(nside, hp.pix2vec(nside, pixel), radius_pixels * hp.nside2resol(nside))] = False
    return kept


def in_octaves(ell, spectra):
    return np.array([spectra[..., (ell >= low) & (ell < 2 * low)].mean(axis=-1) for low in (20, 40, 80)])


HOLES = {"0.1%": (49, 0.1), "1%": (490, 0.1), "5%": (2450, 0.1), "clumps": (150, 1.5), "sources": (30, 4)}
WHITE = np.outer([1e-3, 1e-3 / 300], np.arange(192) > 1)


@pytest.mark.parametrize("spin", [0, 2])
@pytest.mark.parametrize("holes", ["0.1%", "1%", "5%", "clumps"])
def test_small_holes_leave_the_spectra_as_they_were(holes, spin):
    maps, kept = sky(64, WHITE[: 1 + spin // 2], 0), holey(64, *HOLES[holes])
    whole, cut = (SpectrumEstimator(64, mask=mask, spin=spin) for mask in (None, kept))
    expected, found = in_octaves(whole.ell, auto(whole, maps)), in_octaves(cut.ell, auto(cut, maps * kept))
    np.testing.assert_allclose(found, expected, rtol=0.04)


@pytest.mark.parametrize("holes", ["1%", "5%", "sources"])
def test_bb_of_a_cleaned_sky_is_right_with_holes_and_unlike_beams(holes):
    beams = {100: 120, 150: 80, 220: 60}
    depths = {"depth_uk_arcmin": 12, "pol_depth_uk_arcmin": 17}
    bands = [{"name": str(ghz), "ghz": ghz, "fwhm_arcmin": fwhm, **depths} for ghz, fwhm in beams.items()]
    instrument = Instrument.parse({"name": "three", "target_fwhm_arcmin": 80, "bands": bands})
    rng = np.random.default_rng(0)
    cmb, dust = white_alm(191, rng, shape=(2, 2))
    cmb, dust = filter_alm(cmb, np.sqrt(WHITE)), filter_alm(dust, np.sqrt(WHITE[0]) / (1 + np.arange(192) / 10))
    alm = [cmb + level * dust for level in (0.3, 1, 4)]
    maps = synthesis(filter_alm(np.array(alm), instrument.beams(191, spin=2)[:, None]), 64)
    maps = (maps + 0.01 * rng.standard_normal(maps.shape)) * np.float32(30)
    whole, cut = (
        cleaned_spectra(predict(np.where(kept, maps, hp.UNSEEN), method="hilc", instrument=instrument))
        for kept in (True, holey(64, *HOLES[holes]))
    )
    expected, found = (in_octaves(each.ell, each.curves["auto"]) for each in (whole, cut))
    np.testing.assert_allclose(found, expected, rtol=0.05)


def test_the_fill_is_linear_and_ignores_what_holes_hold():
    kept, (first, second) = holey(16, 30, 1) & galactic_mask(16), (sky(16, WHITE[:, :48], seed) for seed in (0, 1))
    both = fill_cut(np.where(kept, first + 3 * second, np.nan), kept)
    np.testing.assert_allclose(both, fill_cut(first, kept) + 3 * fill_cut(second, kept), atol=1e-4)
    np.testing.assert_array_equal(both[:, kept], (first + 3 * second)[:, kept])


@given(st.integers(0, 1000), st.floats(0.01, 0.6), st.integers(1, 60))
def test_hole_sizes_are_those_of_a_flood_fill(seed, share, largest):
    kept = (np.random.default_rng(seed).random(768) > share) & disc(8, seed % 180, 130)
    expected, left = np.zeros(768, int), set(np.flatnonzero(~kept))
    while left:
        piece = [left.pop()]
        for pixel in piece:
            piece += (found := left & set(hp.get_all_neighbours(8, pixel)))
            left -= found
        expected[piece] = len(piece) * (len(piece) <= largest)
    np.testing.assert_array_equal(hole_sizes(kept, largest), expected)


@pytest.mark.parametrize("spin", [0, 2])
@pytest.mark.parametrize("form", ["UNSEEN", "NaN", "zero", "masked array"])
def test_pixels_without_data_are_filled_or_need_a_mask(form, spin):
    maps, estimator = sky(32, theory(32, spin), 0), SpectrumEstimator(32, spin=spin)

    def without(kept):
        if form == "masked array":
            return np.ma.array(np.where(kept, maps, 1e5), mask=np.broadcast_to(~kept, maps.shape))
        return np.where(kept, maps, {"UNSEEN": hp.UNSEEN, "NaN": np.nan, "zero": 0}[form])

    stray, patch = holey(32, 12, 0.1), disc(32, 80, 50)
    np.testing.assert_array_equal(
        auto(estimator, without(stray)), auto(SpectrumEstimator(32, mask=stray, spin=spin), maps)
    )
    with pytest.raises(CmbnetError, match="give SpectrumEstimator a mask="):
        estimator.alm(without(patch))


def test_masks_of_any_type_and_nside_give_the_same_spectrum():
    mask, maps = galactic_mask(16), sky(32, theory(32, 0), 0)
    expected = auto(SpectrumEstimator(32, mask=hp.ud_grade(mask, 32)), maps)
    for other in (mask.astype(float), 255 * mask.astype(np.uint8), hp.ud_grade(mask.astype(np.float32), 64)):
        np.testing.assert_array_equal(auto(SpectrumEstimator(32, mask=other), maps[0]), expected)


@pytest.mark.parametrize("mask", [None, galactic_mask(32), disc(32, 80, 30)], ids=["full sky", "galactic", "patch"])
def test_a_monopole_and_the_solar_dipole_change_nothing(mask):
    maps, estimator = sky(32, theory(32, 0), 0), SpectrumEstimator(32, mask=mask)
    offsets = 1e4 + 3367 * hp.ang2vec(0.73, 4.6) @ hp.pix2vec(32, np.arange(maps.size))
    np.testing.assert_allclose(auto(estimator, maps + offsets), auto(estimator, maps), rtol=1e-3)


def test_dl_is_that_of_the_sky_before_its_beam():
    """On a patch, this needs the power that is removed with the dipole to be accounted for, in the last bin too."""
    ell, beam = np.arange(192), hp.gauss_beam(np.radians(3), 191)
    cl = np.array([2 * np.pi * 1000 * (ell > 1) / np.maximum(ell * (ell + 1), 1)])
    estimator = DlEstimator(64, beam, mask=one_face(64, 4).footprint)
    found = [estimator.dl(*[estimator.alm(sky(64, cl * beam**2, seed))] * 2)[0] for seed in range(300)]
    assert 80 < estimator.ell[-1] < np.flatnonzero(beam > 0.05)[-1]
    np.testing.assert_allclose(np.mean(found, axis=0), 1000, rtol=0.06)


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
        ({"mask": np.zeros(3072, bool)}, "empty mask"),
        ({"mask": np.ones(700, bool)}, "HEALPix"),
        ({"mask": disc(16, 90, 8), "spin": 2}, "wider mask"),
    ]:
        with pytest.raises(CmbnetError, match=message):
            SpectrumEstimator(16, **options)
    with pytest.raises(CmbnetError, match="shape"):
        SpectrumEstimator(16).alm(np.zeros((2, 3072)))
    with pytest.raises(CmbnetError, match="NaN"):
        SpectrumEstimator(16).alm(np.full((1, 3072), np.nan))
