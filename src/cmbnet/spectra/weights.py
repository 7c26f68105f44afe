"""Smooth weights on the sky, for spectra of maps whose depth or foregrounds are uneven."""

import numpy as np

from cmbnet.sphere.beams import gaussian_beam
from cmbnet.sphere.ordering import regrade
from cmbnet.sphere.transforms import analysis, filter_alm, nside_of, synthesis
from cmbnet.units import pixel_arcmin

_NSIDE = 64
_NOISE_OVER_SIGNAL = 2.0  # at the mean depth. It only sets how much the shallow sky is weighted down
_MOST_VARIANCE = 50.0  # over the typical one. Sky that is shallower adds nothing, and its noise rings
_EVEN = 0.15  # the rms of ln(variance), beyond chance, below which the halves show no uneven depth
_EVENLY_BRIGHT = 0.7  # the same for a foreground's power, which varies by chance
_DEPTH_DEG, _BRIGHTNESS_DEG = 4.0, 5.0


def depth_weights(variance: np.ndarray) -> np.ndarray:
    """The inverse of signal plus noise, from the noise's relative variance."""
    return 1 / (1 + _NOISE_OVER_SIGNAL * variance)


def faint_and_deep(foreground: np.ndarray, variance: np.ndarray | None, kept: np.ndarray) -> np.ndarray | None:
    """Weights up to one that fall where the noise, or the (stokes, alm) `foreground`, is above its typical power."""
    weights = None if variance is None else depth_weights(variance)
    seen = regrade((kept if variance is None else kept & np.isfinite(variance)).astype(np.float32), _NSIDE) > 0
    power = smoothed(np.hypot(*synthesis(foreground, _NSIDE)), seen, _BRIGHTNESS_DEG) ** 2 + 1e-30
    if np.log(power[seen]).std() > _EVENLY_BRIGHT:
        faint = regrade(1 / (1 + power / np.median(power[seen])), nside_of(kept))
        weights = faint if weights is None else faint * weights
    return None if weights is None else (weights / weights[kept].max()).astype(np.float32)


def relative_variance(hits: np.ndarray) -> np.ndarray:
    """The noise's variance over the typical one, which is infinite where the sky is unobserved or far too shallow."""
    typical = np.average(hits, weights=hits)
    return np.divide(typical, hits, out=np.full(hits.size, np.inf), where=hits > typical / _MOST_VARIANCE)


def variance_from_halves(first: np.ndarray, second: np.ndarray, kept: np.ndarray) -> np.ndarray | None:
    """The same from two (band, stokes, pixel) splits, whose bands share their pattern of hits. None if it is even."""
    power, local = np.zeros(kept.sum(), np.float32), np.zeros(kept.size, np.float32)
    for one, other in zip(first, second, strict=True):
        squares = np.square(one[:, kept] - other[:, kept]).mean(axis=0)
        power += squares / (np.median(squares) or np.inf)
    local[kept] = np.log(power + 1e-30)
    share = regrade(kept.astype(np.float32), _NSIDE)
    log = smoothed(regrade(local, _NSIDE) / share.clip(1e-9), share > 0, _DEPTH_DEG)
    samples = len(first) * 2.3 * (60 * _DEPTH_DEG / pixel_arcmin(nside_of(kept))) ** 2
    if log[share > 0].std() < _EVEN + samples**-0.5:
        return None
    return relative_variance(regrade(np.exp(log[share > 0].min() - log), nside_of(kept)) * kept)


def smoothed(values: np.ndarray, kept: np.ndarray, fwhm_deg: float) -> np.ndarray:
    """Local means of a map over the `kept` sky. Far from it they go to the mean of all of it."""
    maps, nside = np.stack([np.where(kept, values, 0), kept])[:, None].astype(float), nside_of(kept)
    beam = gaussian_beam(60 * fwhm_deg, 3 * nside - 1)
    sums, share = synthesis(filter_alm(analysis(maps, 3 * nside - 1), beam), nside)[:, 0]
    floor = 1e-2
    means = (sums + floor * values[kept].mean()) / (share.clip(0) + floor)
    return means.clip(values[kept].min(), values[kept].max())
