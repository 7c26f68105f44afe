import healpy as hp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmbnet.errors import CmbnetError
from cmbnet.inference import load_model
from cmbnet.instrument.files import load_instrument
from cmbnet.nets.frontend import Frontend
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


@pytest.mark.parametrize("widen", [1, 16])
@pytest.mark.parametrize("name", ["planck", "cmbs4"])
def test_the_cmb_is_whole_in_the_base_and_absent_from_the_rest(name, widen):
    instrument = load_instrument(name).select()
    instrument = instrument.replace(
        bands=[band.replace(fwhm_arcmin=widen * band.fwhm_arcmin) for band in instrument.bands],
        target_fwhm_arcmin=widen * instrument.target_fwhm_arcmin,
    )
    alm = hp.almxfl(white_alm(95, generator(0, "test"))[0].astype(complex), 1 / (1 + np.arange(96)) ** 1.5)

    def seen(fwhm_arcmin):
        return hp.alm2map(alm, 32, fwhm=np.radians(fwhm_arcmin / 60))

    maps = np.float32([[seen(band.fwhm_arcmin)] for band in instrument.bands])
    noise = 1e-4 * generator(0, "noise").standard_normal(maps.shape, np.float32)
    ilc, *free, ilc_less_base = Frontend(instrument, 32)(maps + noise, np.ones(maps.shape[-1], bool))[:, 0]
    cmb = seen(instrument.target_fwhm_arcmin)
    assert np.std(ilc - ilc_less_base - cmb) < 0.01 * cmb.std()
    assert np.std(free, axis=-1).max() < 0.01 * cmb.std()
    assert np.std(ilc - cmb) < 0.03 * cmb.std()


def test_channels_have_white_noise_of_the_stated_level(tiny):
    survey = tiny("nside=64", "instrument=wmap9").survey
    frontend = Frontend(survey.observed, 64)
    channels = frontend(open_noise(survey, None).draw("test", 0), survey.kept())[:, 0]
    channels[0] -= channels[-1]
    np.testing.assert_allclose(np.cov(channels[:-1] / frontend.noise_uk), np.eye(5), atol=0.1)


def test_training_beats_the_ilc_that_it_starts_from(tiny, data_dir, tmp_path, model):
    start = load_model(train(model_run := tiny("model.lr=1e-9", "model.final_lr=1e-9"), tmp_path, data_dir=data_dir))
    maps, cmb = observe(model_run.survey)
    before, after = (np.median(np.abs(each.clean(maps).cmb - cmb)) for each in (start, model))
    assert after < 0.8 * before


@given(st.lists(st.floats(-1e4, 1e4), min_size=4, max_size=4))
def test_zero_levels_change_nothing(model, levels):
    maps, _ = observe(model.survey)
    change = model.clean(maps + np.float32(levels)[:, None, None]).cmb - model.clean(maps).cmb
    assert np.abs(change).max() < 0.05


def test_the_cmb_passes_with_unit_response(model):
    maps, _ = observe(model.survey)
    extra, expected = Simulator(model.survey).cmb("test", 1)
    response = model.clean(maps + extra).cmb - model.clean(maps).cmb
    assert np.vdot(response, expected) / np.vdot(expected, expected) == pytest.approx(1, abs=0.01)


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


def test_maps_of_the_wrong_shape_are_refused(model):
    with pytest.raises(CmbnetError, match=r"shape \(4, 1, 3072\)"):
        model.clean(np.zeros((3, 3072)))


@pytest.mark.parametrize("name", ["hybrid", "unet5"])
@pytest.mark.parametrize("experiment", ["one_band", "ideal", "patch_masked", "cmbs4_u", "cmbs4_qu"])
def test_other_experiments_train_and_clean(tiny, data_dir, tmp_path, experiment, name):
    run = tiny(f"experiment={experiment}", f"model={name}", "model.steps=1")
    cleaned = load_model(train(run, tmp_path, data_dir=data_dir)).clean(observe(run.survey)[0])
    kept = run.survey.kept()
    assert cleaned.cmb.shape == (len(run.survey.fields), kept.size)
    assert np.isfinite(cleaned.cmb).all() and cleaned.cmb[:, kept].any() and not cleaned.cmb[:, ~kept].any()
