"""The errors and the uneven noise with which random skies are observed."""

import healpy as hp
import numpy as np
import pytest
from toy_surveys import band, instrument, survey

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bandpass import passband
from cmbnet.instrument.responses import SPECTRA
from cmbnet.simulation import systematics
from cmbnet.simulation.building import for_testing
from cmbnet.simulation.noise import open_noise
from cmbnet.simulation.simulator import Simulator

ARCMIN = np.radians(1 / 60)
EXACT = {"instrument_errors": False}


def top_hat(ghz, scale=1, fwhm_arcmin=0):
    samples = [(scale * nu, 1) for nu in ghz * np.linspace(0.83, 1.17, 60)]
    return band(ghz, fwhm_arcmin, bandpass=samples)


def test_a_shifted_passband_is_that_of_the_shifted_table():
    for stated, true in (
        (top_hat(100), top_hat(100, 1.03)),
        (top_hat(545), top_hat(545, 1.03)),
        (band(200), band(206)),
    ):
        for name, spectrum in SPECTRA.items():
            if name != "spinning_dust":
                assert spectrum(passband(stated).shifted(1.03)) == pytest.approx(spectrum(passband(true)), rel=2e-4)
    assert passband(top_hat(100)).shifted(0.98).line(115.271) == 0 < passband(top_hat(100)).line(115.271)


@pytest.mark.parametrize("fields", ["T", "QU"])
def test_a_sky_with_errors_is_the_exact_sky_of_the_true_instrument(fields):
    stated = instrument(top_hat(100, fwhm_arcmin=400), top_hat(545, fwhm_arcmin=300))
    index = next(i for i in range(99) if abs(systematics.band_errors(0, "val", i, stated.bands[0]).fwhm - 1) > 0.005)
    errors = [systematics.band_errors(0, "val", index, each) for each in stated.bands]
    pairs = zip(stated.bands, errors, strict=True)
    true = instrument(*(top_hat(b.ghz, e.frequency, b.fwhm_arcmin * e.fwhm) for b, e in pairs))
    gains = np.array([each.gain for each in errors])[:, None, None]
    ours = Simulator(survey(instrument=stated, nside=16, fields=fields))
    exact = Simulator(survey(instrument=true, nside=16, fields=fields, sky=EXACT))
    for method in (Simulator.simulate, Simulator.cmb):
        (sky, target), (expected, same_target) = method(ours, "val", index), method(exact, "val", index)
        np.testing.assert_array_equal(target, same_target)
        assert (np.std(sky - gains * expected, axis=-1) < 1e-4 * sky.std(axis=-1)).all()


def test_smoothed_maps_keep_the_error_of_the_optical_beam():
    one = band(60, 300)
    index = next(i for i in range(99) if abs(systematics.band_errors(0, "val", i, one).fwhm - 1) > 0.005)
    errors, smoothed = systematics.band_errors(0, "val", index, one), instrument(one, smoothed_fwhm_arcmin=500)
    width = np.sqrt(500**2 + (300 * errors.fwhm) ** 2 - 300**2)
    sky = Simulator(survey(instrument=smoothed, nside=16)).cmb("val", index)[0]
    expected = Simulator(survey(instrument=instrument(band(60, width)), nside=16, sky=EXACT)).cmb("val", index)[0]
    np.testing.assert_allclose(sky, errors.gain * expected, atol=1e-3)


def test_errors_range_from_none_to_worse_than_plancks():
    drawn = (
        np.array([[systematics.band_errors(0, "train", i, band(ghz)) for ghz in (100, 857)] for i in range(400)]) - 1
    )
    assert np.mean(~drawn.any(axis=(1, 2))) == pytest.approx(0.25, abs=0.06)
    largest, limits = np.abs(drawn).max(axis=0), np.array([[0.006, 0.03, 0.02], [0.1, 0.03, 0.02]])
    assert (0.6 * limits < largest).all() and (largest <= limits).all()
    assert abs(np.corrcoef(drawn[:, :, 1].T)[0, 1]) < 0.2
    with pytest.raises(CmbnetError, match="no effect on sky=fixed"):
        survey(sky={"kind": "fixed", **EXACT})


def test_every_draw_of_a_sky_has_its_scan_pattern_at_the_stated_mean_depth():
    source = open_noise(survey(noise={"kind": "instrument", "ell_knee": 0}, bands=("100",)), None)
    assert source.pixel_sigma is None
    contrasts = []
    for index in range(8):
        rms = np.std([source.draw("train", index, draw)[0, 0] for draw in range(100)], axis=0)
        rms *= hp.nside2resol(8, arcmin=True) / 30
        pattern = systematics.scan(0, "train", index, 8)
        assert np.mean(rms**2) == pytest.approx(1, abs=0.03) and np.std(rms / pattern) < 0.08
        contrasts.append(pattern.max() / pattern.min())
    assert min(contrasts) < 1.3 and max(contrasts) > 2


def test_each_sky_has_its_own_knee_and_a_third_have_none():
    own, plain = band(100, ell_knee=40, alpha=2), band(143)
    knees = np.array([[systematics.one_over_f(0, "val", i, each)[0] for each in (own, plain)] for i in range(300)])
    white = knees[:, 0] == 0
    assert white.mean() == pytest.approx(1 / 3, abs=0.07) and not knees[white].any() and knees[~white].all()
    assert 20 <= knees[~white, 0].min() < 23 and 70 < knees[:, 0].max() <= 80
    source = open_noise(survey(instrument=instrument(own), noise={"kind": "instrument"}, nside=32), None)
    ell = np.arange(10, 70)
    for index in (np.argmax(white), np.argmin(white)):
        cl = np.mean([hp.anafast(source.draw("val", index, draw)[0, 0], iter=0) for draw in range(20)], axis=0)
        ratio = cl[ell] / ((30 * ARCMIN) ** 2 * (1 + (knees[index, 0] / ell) ** 2))
        np.testing.assert_allclose(ratio.reshape(3, -1).mean(axis=1), 1, atol=0.06)


def test_the_default_noise_varies_only_with_random_skies(compose):
    assert compose().survey.noise.kind == "instrument" and compose().survey.sky.has_errors
    paper = compose("experiment=paper").survey
    assert (paper.instrument.name, paper.noise.kind, paper.sky.has_errors) == ("planck_ideal", "white", False)
    tested = for_testing(compose("nside=16").survey, sky="fixed")
    assert open_noise(tested, None).pixel_sigma.shape == (4, 1, 1)


def test_white_noise_and_template_skies_stay_even():
    for changes in ({"noise": {"kind": "white"}}, {"noise": {"kind": "instrument"}, "sky": {"kind": "fixed"}}):
        assert open_noise(survey(**changes), None).pixel_sigma.shape == (3, 1, 1)
