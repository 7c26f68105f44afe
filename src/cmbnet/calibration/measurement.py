"""From band maps to their calibration."""

import numpy as np

from cmbnet.calibration.likelihood import Likelihood, fit_leaks
from cmbnet.calibration.model import GAIN, WIDE, WIDTH, Coefficients, ResponseModel
from cmbnet.calibration.refusals import (
    refuse_beams,
    refuse_brightness_units,
    refuse_cut_off,
    refuse_gains,
    refuse_lost_cmb,
)
from cmbnet.calibration.result import Agreement, Calibration
from cmbnet.calibration.zones import Zones, measure_zones
from cmbnet.observations import BandMaps
from cmbnet.observations.channels import Channels, quietest_band
from cmbnet.sphere.transforms import truncate_alm

_ENOUGH_LMAX = 640  # finer maps are measured to 1.25 Nside or this, which takes a small part of a transform's time
_FAINTEST_BEAM = 0.05  # of the reference band, beyond which nothing is measured
_MOST_EE_CL_UK2 = 1e-3  # above ℓ = 10
_LEAST_SCATTER = 0.01  # when the bands' mean is taken, none counts as better known than this


def measure(bands: BandMaps) -> Calibration:
    """Measure the bands against each other, and refuse maps whose disagreement no calibration explains."""
    if len(bands.maps) == 1:
        return Calibration()
    refuse_cut_off(bands)
    typical = np.median(bands.beams, axis=0)
    lmax = min(5 * bands.nside // 2, max(_ENOUGH_LMAX, 5 * bands.nside // 4), bands.lmax, _reach(typical))
    alm, beams = truncate_alm(bands.rough_alm, lmax), bands.beams[:, : lmax + 1]
    # The smallest scales have the most modes, so the reference is the band that is quietest there.
    reference = quietest_band(alm, beams, typical[: lmax + 1] * (np.arange(lmax + 1) > lmax / 2))
    channels = Channels.around(reference, beams, np.ones(lmax + 1))
    zones = measure_zones(alm, channels, bands.kept)
    if zones is None:
        return Calibration()

    refuse_brightness_units(bands, zones, channels)
    model = ResponseModel(zones, channels, bands.beams)
    likelihood = fit_leaks(zones, channels, bands.noise_cl, model.prior(WIDE))
    wide = model.estimate(likelihood, WIDE)
    agreement = _agreement(bands, wide, model.centres, likelihood, zones, channels)
    refuse_gains(agreement, bands, zones, channels)
    rms = None
    if not _drowned(bands):
        refuse_beams(agreement, wide, bands)
        rms = model.likeliest_rms(likelihood)
    estimate = None if rms is None else model.estimate(likelihood, rms)
    correction = None if estimate is None else model.response(estimate)
    refuse_lost_cmb(bands, zones, channels, correction)
    return Calibration(agreement, correction, 0.0 if estimate is None else _uncertainty(estimate, reference))


def _drowned(bands: BandMaps) -> bool:
    """Whether every band's Q and U hold more noise than CMB on every scale.

    Noise beyond the stated would then pass for a wrong beam, and a real error would do little harm.
    """
    if bands.maps.shape[1] == 1 or bands.noise_cl is None:
        return False
    return bool((bands.noise_cl > _MOST_EE_CL_UK2 * bands.beams**2)[:, 10:].all())


def _reach(beam: np.ndarray) -> int:
    return max(int(np.count_nonzero(beam > _FAINTEST_BEAM * beam.max())) - 1, 2)


def _agreement(
    bands: BandMaps, wide: Coefficients, centres: np.ndarray, likelihood: Likelihood, zones: Zones, channels: Channels
) -> Agreement:
    n_bands = len(bands.maps)
    relative = []
    for term in (GAIN, WIDTH):
        from_reference = wide.relative(term, np.eye(n_bands)[channels.reference])[1]
        value, error = wide.relative(term, 1 / (from_reference**2 + _LEAST_SCATTER**2))
        relative += [1 + value, error]

    # Each range apart from the others, so that the curve shows what a gain and a width don't describe.
    shares = zones.weights @ channels.share[1:].T
    prior = np.diag(np.square(WIDE[GAIN] * shares.ravel()))
    leaks = prior @ likelihood.posterior(prior)[1]
    errors = np.sqrt(np.maximum(np.diag(prior - likelihood.explained(prior, prior)), 0))
    response, error = (
        np.insert(x.reshape(shares.shape) / np.maximum(shares, 1e-30), channels.reference, 0, axis=1).T[:, ::-1]
        for x in (leaks, errors)
    )
    gain, gain_error, fwhm, fwhm_error = relative
    reference, ell = bands.names[channels.reference], centres[::-1]
    return Agreement(bands.names, gain, gain_error, fwhm, fwhm_error, reference, ell, 1 + response, error)


def _uncertainty(estimate: Coefficients, reference: int) -> float:
    """The least error of a band's gain against the reference's: the bands that weigh most are the best measured."""
    errors = estimate.relative(GAIN, np.eye(estimate.mean.shape[1])[reference])[1]
    return float(np.delete(errors, reference).min())
