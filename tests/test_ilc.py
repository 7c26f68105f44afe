from functools import cache

import healpy as hp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmbnet import ilc
from cmbnet.calibration import Calibration
from cmbnet.errors import CmbnetError
from cmbnet.ilc import matrices
from cmbnet.ilc.needlet import windows
from cmbnet.ilc.nulling import nulled_halves
from cmbnet.instrument.files import load_instrument
from cmbnet.simulation.noise import open_noise
from cmbnet.simulation.skies import Simulator
from cmbnet.simulation.survey import Counts, Survey
from cmbnet.sphere import grid
from cmbnet.sphere.beams import gaussian_beam
from cmbnet.sphere.layout import one_face
from cmbnet.sphere.masks import galactic_mask
from cmbnet.sphere.transforms import filter_alm, pixel_sin_latitude, synthesis, white_alm
from cmbnet.units import cmb_per_rj

NSIDE, LMAX = 32, 64
SED = np.array([0.4, 1.0, 3.0])[:, None, None]
every_method = pytest.mark.parametrize("method", ilc.METHODS)


def field(seed, beams, *, stokes=1, rms=50.0):
    """A red field through each beam, band-limited where HEALPix is exact."""
    ell = np.arange(LMAX + 1)
    amplitude = rms * (ell >= 2) / (ell + 1)
    alm = filter_alm(white_alm(LMAX, np.random.default_rng(seed), shape=(stokes,)), amplitude)
    return synthesis(filter_alm(alm, np.asarray(beams)[..., None, :]), NSIDE)


def beams_of(*fwhm_arcmin):
    return np.stack([gaussian_beam(fwhm, LMAX) for fwhm in fwhm_arcmin])


def instrument_of(*fwhm_arcmin):
    """Planck's lowest bands of the default four, with those beams. The second is the target."""
    planck = load_instrument("planck_ideal").select()
    bands = [band.replace(fwhm_arcmin=fwhm) for band, fwhm in zip(planck.bands, fwhm_arcmin, strict=False)]
    return planck.replace(bands=bands, target_fwhm_arcmin=fwhm_arcmin[1])


def noisy_sky(beams, stokes=1):
    noise = np.random.default_rng(2).standard_normal((3, stokes, 12 * NSIDE**2), np.float32)
    return field(0, beams, stokes=stokes) + SED * field(1, beams, stokes=stokes) + noise


def rms(maps, mask=slice(None)):
    return np.sqrt(maps[..., mask].var(axis=-1).mean())


@cache
def simulated(name, nside, fields, every_band):
    instrument = load_instrument(name)
    bands = instrument.names if every_band else None
    survey = Survey(
        instrument=instrument, bands=bands, nside=nside, fields=fields, skies=Counts(train=1, val=1, test=2)
    )
    sky, truth = Simulator(survey).simulate("test", 0)
    observed, lmax, spin = survey.observed, survey.lmax, survey.spin
    maps = sky + open_noise(survey, None).draw("test", 0)
    return (maps, observed.beams(lmax, spin=spin), observed.target_beam(lmax, spin=spin)), truth


def test_pixel_weights_are_those_of_the_textbook_formula():
    ones = np.ones((3, LMAX + 1))
    maps = field(0, ones) + SED * field(1, ones) + np.stack([field(seed, ones[0], rms=10) for seed in (2, 3, 4)])
    weights = np.linalg.solve(np.cov(maps[:, 0]), np.ones(3))
    expected = weights @ maps[:, 0] / weights.sum()
    assert rms(ilc.clean(maps, ones, ones[0], method="ilc") - expected) < 0.05


@every_method
@pytest.mark.parametrize("stokes", [1, 2])
def test_the_response_to_the_cmb_is_one_through_very_different_beams(method, stokes):
    beams, target = beams_of(900, 200, 60), beams_of(120)[0]
    fitted = ilc.fit(noisy_sky(beams, stokes), beams, target, method=method)
    expected = field(5, target, stokes=stokes)
    # The mean of Q or U goes with the zero levels, and unlike T's it isn't a mode that beams leave alone.
    tolerance = 2e-3 if stokes == 1 else 1e-2
    assert rms(fitted.apply(field(5, beams, stokes=stokes)) - expected) < tolerance * rms(expected)


@every_method
def test_fitted_weights_are_linear_and_reproduce_the_cleaned_map(method):
    beams, mask = beams_of(150, 100, 60), galactic_mask(NSIDE)
    maps = noisy_sky(beams)
    fitted = ilc.fit(maps, beams, beams[1], method=method, mask=mask)
    half = 10 * np.random.default_rng(3).standard_normal(maps.shape)
    np.testing.assert_allclose((fitted.apply(maps + half) + fitted.apply(maps - half)) / 2, fitted.cmb, atol=2e-3)


@every_method
@pytest.mark.parametrize("foreground", [0, 1], ids=["only CMB", "one foreground"])
def test_singular_covariances_without_beam_or_noise(method, foreground):
    ones = np.ones((3, LMAX + 1))
    cmb = field(0, ones[0])
    cleaned = ilc.clean(cmb + foreground * SED * field(1, ones, rms=500), ones, ones[0], method=method)
    # What is left is the CMB's chance correlation with the one foreground.
    assert rms(cleaned - cmb) < (0.25 if foreground else 1e-3) * rms(cmb)


@every_method
def test_one_band_is_brought_to_the_target_beam_and_empty_maps_stay_empty(method):
    beams, target = beams_of(100), beams_of(200)[0]
    assert rms(ilc.clean(field(0, beams), beams, target, method=method) - field(0, target)) < 0.05
    assert not ilc.clean(np.zeros((2, 1, 12 * NSIDE**2)), beams_of(100, 50), target, method=method).any()


@every_method
@pytest.mark.parametrize("stokes", [1, 2])
def test_masked_pixels_and_zero_levels_dont_matter(method, stokes):
    beams, mask = beams_of(150, 100, 60), one_face(NSIDE, 0).footprint
    maps = noisy_sky(beams, stokes)
    expected = ilc.clean(maps, beams, beams[1], method=method, mask=mask)
    spoilt = np.where(mask, maps + 1e3 * SED, np.random.default_rng(0).choice([np.nan, np.inf, -1.6e30], mask.size))
    change = (ilc.clean(spoilt, beams, beams[1], method=method, mask=mask) - expected)[:, mask]
    # Offsets hide the CMB's own mean in Q and U, which the result then lacks.
    np.testing.assert_allclose(change - (stokes - 1) * change.mean(axis=1, keepdims=True), 0, atol=0.01)
    assert not expected[:, ~mask].any()
    assert expected.dtype == np.float32


def test_needlets_follow_a_spectrum_that_changes_over_the_sky():
    ones = np.ones((2, LMAX + 1))
    cmb, dust = field(0, ones[0]), field(1, ones[0], rms=1000)
    maps = np.stack([cmb + dust, cmb + dust * (3 + 0.5 * pixel_sin_latitude(NSIDE))])
    errors = {method: rms(ilc.clean(maps, ones, ones[0], method=method) - cmb) for method in ilc.METHODS}
    assert errors["nilc"] < 0.3 * min(errors["ilc"], errors["hilc"])


@pytest.mark.parametrize("survey", [("planck", 64, "T", False), ("planck", 64, "T", True), ("cmbs4", 64, "QU", False)])
@pytest.mark.parametrize("mask", [np.ones(12 * 64**2, bool), one_face(64, 4).footprint], ids=["full sky", "face"])
def test_needlets_are_best_on_simulated_skies(survey, mask):
    inputs, truth = simulated(*survey)
    errors = {method: rms(ilc.clean(*inputs, method=method, mask=mask) - truth, mask) for method in ilc.METHODS}
    assert errors["nilc"] < min(errors["ilc"], errors["hilc"], 0.5 * rms(truth))


def test_the_needlet_ilc_barely_biases_the_cmb():
    inputs, truth = simulated("planck", 64, "T", False)
    cleaned = ilc.clean(*inputs, method="nilc")
    assert np.sum(cleaned * truth) / np.sum(truth**2) == pytest.approx(1, abs=0.02)


def test_real_wmap9_agrees_with_smica(sky_data):
    names = [f"wmap9/wmap_band_smth_imap_r7_9yr_{band}_v5.fits" for band in ("K", "Ka", "Q", "V", "W")]
    maps = 1e3 * np.array([hp.read_map(sky_data / name) for name in names])[:, None]
    beam = gaussian_beam(60, 383)
    error = ilc.clean(maps, np.tile(beam, (5, 1)), beam, method="nilc")[0]
    error = error - hp.read_map(sky_data / "planck/map_smica_nside_128.fits")
    common = hp.read_map(sky_data / "masks/com_mask_cutoff_0.9_nside_128.fits") > 0.5
    assert rms(hp.remove_dipole(error)) < 14.5
    assert rms(hp.remove_dipole(np.where(common, error, hp.UNSEEN)), common) < 5.6


@pytest.mark.parametrize("masked", [False, True])
def test_nulled_halves_keep_the_cmb_and_lose_a_foreground_that_least_variance_leaves(masked):
    beams, kept = beams_of(120, 90, 60), galactic_mask(NSIDE) | (not masked)
    cmb, foreground = field(0, beams, stokes=2, rms=1.0), SED * field(1, beams, stokes=2, rms=1.0)
    noise = 3 * np.random.default_rng(2).standard_normal((2, *cmb.shape), np.float32)
    halves = cmb + foreground + noise
    fitted = ilc.fit(halves.mean(axis=0), beams, beams[1], method="hilc", mask=kept)

    def shares(clean):
        """Of the CMB and of the foreground at high ℓ, in the mean of a pair of maps."""
        mean = np.mean(clean, axis=0) * kept
        alm = [hp.map2alm_spin(x * kept, 2, LMAX) for x in (mean, cmb[1], foreground[1])]
        pairs = [(0, 1), (1, 1), (0, 2), (2, 2)]
        cross = [sum(hp.alm2cl(a, b)[30:].sum() for a, b in zip(alm[i], alm[j], strict=True)) for i, j in pairs]
        return cross[0] / cross[1], cross[2] / cross[3]

    _, left = shares([fitted.apply(half) for half in halves])
    response, still_left = shares(nulled_halves(*halves, instrument_of(120, 90, 60), kept).halves)
    assert response == pytest.approx(1, abs=0.1) and left > 0.35 and abs(still_left) < 0.35 * left


def test_nulled_spectra_count_the_bright_and_the_shallow_sky_less():
    beams, instrument, everywhere = beams_of(90, 90, 90), instrument_of(90, 90, 90), np.ones(12 * NSIDE**2, bool)
    x, _, z = hp.pix2vec(NSIDE, np.arange(everywhere.size))
    foreground = SED * field(1, beams, stokes=2)
    noise = 0.01 * np.random.default_rng(0).standard_normal((2, *foreground.shape), np.float32)
    plain = {"instrument": instrument, "kept": everywhere, "calibration": Calibration()}
    assert nulled_halves(*(0.001 * foreground + noise), **plain).weights is None
    uneven = foreground * np.where(np.abs(z) < 0.2, 10, 1) + noise * np.where(x > 0.5, 4, 1)
    weights = nulled_halves(*np.float32(uneven), **plain).weights
    best, bright, shallow = (
        weights[(a > 0) & (b > 0)].mean() for a, b in ((-x, z - 0.4), (-x, 0.1 - abs(z)), (x - 0.6, z - 0.4))
    )
    assert bright < 0.1 * best and shallow < 0.2 * best


def test_nulling_noiseless_halves_ignores_what_the_cut_holds():
    beams, kept = beams_of(90, 90, 90), galactic_mask(NSIDE)
    cmb = field(0, beams, stokes=2)
    maps = np.where(kept, cmb + SED * field(1, beams, stokes=2), np.nan)
    first, second = nulled_halves(maps, maps, instrument_of(90, 90, 90), kept).halves
    np.testing.assert_array_equal(first, second)
    assert rms(first - cmb[1], kept) < 0.15 * rms(cmb[1], kept)


def test_nulling_removes_a_radio_source_that_no_weights_would(monkeypatch):
    rng, instrument = np.random.default_rng(0), instrument_of(150, 130, 120, 120)
    ghz = np.array([band.ghz for band in instrument.bands])

    def seen(maps, spectrum):
        smoothed = [hp.smoothing(maps, np.radians(band.fwhm_arcmin / 60), iter=0)[1:] for band in instrument.bands]
        return np.float32(smoothed) * np.float32(spectrum)[:, None, None]

    point = np.zeros((3, 12 * 64**2))
    point[1:, 20000] = 120, -90
    source = seen(point, (ghz / 100) ** -2.4 * cmb_per_rj(ghz))
    dust = seen(rng.standard_normal(point.shape), [1, 2, 8, 60])
    halves = dust + rng.standard_normal((2, *source.shape), np.float32)

    def left():
        """The share of the source that is in the nulled maps."""
        maps = np.mean(nulled_halves(*(halves + source), instrument, np.ones(point.shape[1], bool)).halves, axis=0)
        return np.vdot(maps, source[1]) / np.vdot(source[1], source[1])

    subtracted = left()
    monkeypatch.setattr("cmbnet.ilc.sources._THRESHOLD_SIGMA", np.inf)
    assert left() > 0.5 and abs(subtracted) < 0.2


@given(st.integers(2, 6143), st.floats(20, 1000), st.booleans())
def test_needlet_windows_sum_to_one(lmax, first, merge_top):
    total = sum(np.pad(window, (0, lmax + 1 - window.size)) for window in windows(lmax, first, merge_top=merge_top))
    np.testing.assert_allclose(total, np.ones(lmax + 1))


def test_needlets_that_are_fitted_side_by_side_give_the_same_map(monkeypatch):
    rng, beams = np.random.default_rng(0), np.ones((3, 192))
    maps = rng.standard_normal((3, 1, 12 * 64**2)) + SED * np.exp(rng.standard_normal(12 * 64**2))
    results = []
    for count in (1, 2):
        monkeypatch.setattr("cmbnet.ilc.needlet.threads", lambda count=count: count)
        results.append(ilc.clean(maps, beams, beams[0], method="nilc", calibrate=False))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("count", [3, 12])
def test_the_cells_algebra_is_lapacks(count):
    roots = np.random.default_rng(0).standard_normal((2, 4, count, count + 3))
    squares, vectors = roots @ roots.swapaxes(2, 3), roots[..., 0]
    inverses = matrices.inverted(squares.transpose(2, 3, 0, 1).copy())
    np.testing.assert_allclose(inverses.transpose(2, 3, 0, 1), np.linalg.inv(squares), atol=1e-10)
    solutions = matrices.solved(squares.transpose(2, 3, 0, 1).copy(), vectors.transpose(2, 0, 1).copy())
    np.testing.assert_allclose(np.matvec(squares, solutions.transpose(1, 2, 0)), vectors, atol=1e-10)


def test_grids_agree_with_healpix_and_interpolate_in_place():
    alm = white_alm(4, np.random.default_rng(0))
    fine = grid.to_grid(alm, 128)[0]
    np.testing.assert_allclose(grid.from_grid(fine, 4), alm[0], atol=1e-5)
    assert np.std(grid.sample(synthesis(alm, 128)[0], 128) - fine) < 0.01 * fine.std()
    assert np.std(grid.refine(grid.to_grid(alm, 32)[0], 128)[2:-2] - fine[2:-2]) < 0.02 * fine.std()
    assert grid.cell_area(32).sum() * 64 == pytest.approx(1)


def test_bad_input_is_refused():
    beams = beams_of(150, 100, 60)
    good = {"maps": noisy_sky(beams), "beams": beams, "target_beam": beams[0], "method": "ilc"}
    for change, message in [
        ({"method": "smica"}, "choose from ilc, hilc, nilc"),
        ({"maps": good["maps"][:, [0, 0, 0]]}, "shape"),
        ({"maps": good["maps"] * np.nan}, "NaN"),
        ({"beams": beams[:2]}, "3 bands"),
        ({"beams": beams * np.nan}, "beam has NaN"),
        ({"mask": np.zeros(12 * NSIDE**2, bool)}, "empty mask"),
    ]:
        with pytest.raises(CmbnetError, match=message):
            ilc.clean(**good | change)
    with pytest.raises(CmbnetError, match="fitted to"):
        ilc.fit(**good).apply(good["maps"][:2])
