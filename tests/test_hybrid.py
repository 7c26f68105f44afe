import math

import healpy as hp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

from cmbnet.cleaners.frontend import Frontend
from cmbnet.errors import CmbnetError
from cmbnet.inference import load_model
from cmbnet.instrument.files import load_instrument
from cmbnet.nets.filters import blur
from cmbnet.nets.settings import FirstStep
from cmbnet.observations import Observations
from cmbnet.rng import generator
from cmbnet.simulation.noise import open_noise
from cmbnet.simulation.skies import Simulator
from cmbnet.sphere.transforms import white_alm
from cmbnet.training.fit import train


@pytest.fixture(scope="module")
def model(trained):
    return load_model(trained, device="cpu")


def observe(survey):
    maps, cmb = Simulator(survey).simulate("test", 0)
    return maps + open_noise(survey, None).draw("test", 0), cmb


def seen(maps, survey):
    return Observations.of(maps, survey.observed, survey.kept())


@pytest.mark.parametrize("widen", [1, 16])
@pytest.mark.parametrize("name", ["planck_ideal", "cmbs4"])
def test_the_cmb_is_whole_in_the_base_and_absent_from_the_rest(name, widen):
    instrument = load_instrument(name).select()
    instrument = instrument.replace(
        bands=[band.replace(fwhm_arcmin=widen * band.fwhm_arcmin) for band in instrument.bands],
        target_fwhm_arcmin=widen * instrument.target_fwhm_arcmin,
    )
    alm = hp.almxfl(white_alm(95, generator(0, "test"))[0].astype(complex), 1 / (1 + np.arange(96)) ** 1.5)

    def smoothed(fwhm_arcmin):
        return hp.alm2map(alm, 32, fwhm=np.radians(fwhm_arcmin / 60))

    maps = np.float32([[smoothed(band.fwhm_arcmin)] for band in instrument.bands])
    noise = 1e-4 * generator(0, "noise").standard_normal(maps.shape, np.float32)
    observations = Observations.of(maps + noise, instrument, np.ones(maps.shape[-1], bool))
    ilc, *free, ilc_less_base = Frontend(instrument, 32, FirstStep()).fit(observations)[1][:, 0]
    cmb = smoothed(instrument.target_fwhm_arcmin)
    assert np.std(ilc - ilc_less_base - cmb) < 0.01 * cmb.std()
    assert np.std(free, axis=-1).max() < 0.01 * cmb.std()
    assert np.std(ilc - cmb) < 0.03 * cmb.std()


def test_the_lean_first_step_is_nearly_as_good_as_the_full_one(tiny, monkeypatch):
    survey = tiny("nside=64").survey
    bands = [band.replace(fwhm_arcmin=8 * band.fwhm_arcmin) for band in survey.observed.bands]
    survey = survey.replace(instrument=survey.observed.replace(bands=bands, target_fwhm_arcmin=8 * 7.27))
    maps, cmb = observe(survey)
    caps = np.abs(hp.pix2vec(64, np.arange(cmb.size))[2]) > 2 / 3  # where HEALPix aliases

    def error(lean):
        channels = Frontend(survey.observed, 64, FirstStep(first_peak=20, lean=lean)).fit(seen(maps, survey))[1]
        return np.std((channels[0] - cmb)[0, caps])

    lean, full = error(True), error(False)
    monkeypatch.setattr("cmbnet.cleaners.frontend.ALIASED_STEP", 0.0)
    assert lean < 1.25 * full < error(True)


@given(st.integers(1, 150), st.integers(1, 150), st.sampled_from([1.0, 2.5, 6.0]))
def test_blur_is_a_gaussian_mean_over_the_cells_that_exist(rows, columns, sigma):
    image = generator(0, "blur").standard_normal((rows, columns), np.float32)
    total, weight = (
        gaussian_filter(x, sigma, mode="constant", radius=math.ceil(3.5 * sigma) - 1) for x in (image, 0 * image + 1)
    )
    np.testing.assert_allclose(blur(torch.from_numpy(image), sigma), total / weight, atol=1e-5)


def test_channels_have_white_noise_of_the_stated_level(tiny):
    survey = tiny("nside=64", "instrument=wmap9", "noise=white").survey
    frontend = Frontend(survey.observed, 64, FirstStep())
    channels = frontend.fit(seen(open_noise(survey, None).draw("test", 0), survey))[1][:, 0]
    channels[0] -= channels[-1]
    np.testing.assert_allclose(np.cov(channels[:-1] / frontend.noise_uk), np.eye(5), atol=0.1)


def test_training_beats_the_ilc_that_it_starts_from(tiny, data_dir, tmp_path, model):
    start = load_model(train(model_run := tiny("model.lr=1e-9", "model.final_lr=1e-9"), tmp_path, data_dir=data_dir))
    maps, cmb = observe(model_run.survey)
    before, after = (np.median(np.abs(each.clean(maps).cmb - cmb)) for each in (start, model))
    assert after < 0.9 * before


def test_zero_levels_change_nothing(model):
    maps, _ = observe(model.survey)
    expected = model.clean(maps).cmb

    @given(st.lists(st.floats(-1e4, 1e4), min_size=4, max_size=4))
    def check(levels):
        assert np.abs(model.clean(maps + np.float32(levels)[:, None, None]).cmb - expected).max() < 0.05

    check()


def test_the_cmb_passes_with_unit_response(model):
    maps, _ = observe(model.survey)
    extra, expected = Simulator(model.survey).cmb("test", 1)
    response = model.clean(maps + extra).cmb - model.clean(maps).cmb
    assert np.vdot(response, expected) / np.vdot(expected, expected) == pytest.approx(1, abs=0.01)


def test_the_parts_of_a_sky_add_up_under_the_fitted_weights(model):
    simulator = Simulator(model.survey)
    parts = (
        simulator.cmb("test", 0)[0],
        simulator.foregrounds("test", 0),
        open_noise(model.survey, None).draw("test", 0),
    )
    fitted = model.fit(seen(sum(parts), model.survey))
    total = sum(fitted.apply(seen(part, model.survey)).cmb for part in parts)
    assert np.std(total - fitted.cleaned.cmb) < 1e-3 * np.std(fitted.cleaned.cmb - simulator.cmb("test", 0)[1])


def test_what_masked_pixels_hold_is_ignored(model):
    maps, _ = observe(model.survey)
    mask = np.ones(maps.shape[-1], bool)
    mask[hp.query_disc(16, [0, 0, 1], 0.3)] = False
    masked = model.clean(maps, mask=mask)
    for junk in (np.nan, hp.UNSEEN):
        flagged = model.clean(np.where(mask, maps, junk))
        np.testing.assert_array_equal(flagged.cmb, masked.cmb)
        np.testing.assert_array_equal(flagged.kept, mask)


def test_an_unfamiliar_sky_is_flagged_and_its_errors_grow(model):
    maps, _ = observe(model.survey)
    usual = model.clean(maps)
    disc = hp.query_disc(16, [0, 0.7, 0.7], 0.15)
    maps[2, :, disc] -= 1e4
    odd = model.clean(maps)
    assert odd.outside[disc].all() and usual.outside.mean() < 0.25
    assert (odd.sigma[0, disc] > 2 * usual.sigma[0, disc]).all()
    ilc = Frontend(model.survey.observed, 16, FirstStep()).fit(seen(maps, model.survey))[1][0, 0]
    assert np.ptp((odd.cmb[0] - ilc)[disc]) < 0.01 < np.std(odd.cmb[0] - ilc)


def test_maps_of_the_wrong_shape_are_refused(model):
    with pytest.raises(CmbnetError, match="shape"):
        model.clean(observe(model.survey)[0][:3])


@pytest.mark.parametrize("name", ["hybrid", "unet5", "unet5_paper"])
@pytest.mark.parametrize("experiment", ["one_band", "ideal", "patch_masked", "cmbs4_u", "cmbs4_qu"])
def test_other_experiments_train_and_clean(tiny, data_dir, tmp_path, experiment, name):
    run = tiny(f"experiment={experiment}", f"model={name}", "model.steps=1")
    cleaned = load_model(train(run, tmp_path, data_dir=data_dir)).clean(observe(run.survey)[0])
    kept = run.survey.kept()
    assert cleaned.cmb.shape == (len(run.survey.fields), kept.size)
    assert np.isfinite(cleaned.cmb).all() and cleaned.cmb[:, kept].any() and not cleaned.cmb[:, ~kept].any()
