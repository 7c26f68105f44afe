"""Two data splits cleaned for the least foreground, not the least variance.

A map of least variance keeps foregrounds that are about as strong as its noise. They are common to both splits, so
they bias the cross-spectrum. Crossing it instead with these noisier maps of the other split removes most of it.
What is left is where the Galaxy is bright, so that sky is weighted down.
"""

from typing import NamedTuple

import numpy as np

from cmbnet.calibration import Calibration, measure
from cmbnet.ilc.harmonic import covariance, harmonic_weights, subtract, windowed, with_floor
from cmbnet.ilc.levels import level_weights, with_level
from cmbnet.ilc.sources import find_sources, radio_spectrum
from cmbnet.instrument.bands import Instrument
from cmbnet.observations import Observations
from cmbnet.observations.channels import Channels, quietest_band
from cmbnet.spectra.weights import faint_and_deep, variance_from_halves
from cmbnet.sphere.arrays import as_maps, as_mask, with_data
from cmbnet.sphere.masks import apodize, close_pinholes
from cmbnet.sphere.transforms import analysis, filter_alm, lmax_of, nside_of, synthesis, truncate_alm

_NOISE_SHARE = 0.1  # left in the covariance, which chance could otherwise make indefinite
_BRIGHT_LMAX = 300  # below this, B modes show the main foreground's spectrum far above the noise and the CMB
_FAINT_SOURCES_UK2 = 5e-6
"""C_ℓ at 100 GHz: 40 times that of sources too faint to find, as their bias doesn't average down like noise."""
_TAPER_DEG = 3.0
_BRIGHTNESS_ELL = (20, 191)


class Nulled(NamedTuple):
    """Two (stokes, pixel) maps of Q and U, and the weights on the sky that their spectra need, unless it is even."""

    halves: list[np.ndarray]
    weights: np.ndarray | None


def nulled_halves(
    first: np.ndarray,
    second: np.ndarray,
    instrument: Instrument,
    kept: np.ndarray,
    *,
    calibration: Calibration | None = None,
    variance: np.ndarray | None = None,
) -> Nulled:
    """A map from each of two (band, stokes, pixel) splits of two bands or more.

    The bands are calibrated on the splits' mean, unless their `calibration` is known already. Likewise the
    noise's relative `variance` is measured from their difference.
    """
    first, second = as_maps(first, name="the first half"), as_maps(second, name="the second half")
    kept = as_mask(kept, nside_of(first)) & with_data(first) & with_data(second)
    nside, mask = nside_of(kept), None if kept.all() else kept
    mean, noise = (Observations.of((first + sign * second) / 2, instrument, kept) for sign in (1, -1))
    calibration = measure(mean) if calibration is None else calibration
    mean, noise = calibration.applied(mean), calibration.applied(noise)
    lmax, target_beam = mean.lmax, mean.target_beam
    channels = Channels.around(quietest_band(mean.alm, mean.beams, target_beam), mean.beams, target_beam)
    restoring = level_weights(mean)
    mean_channels, noise_channels = channels.split(mean.alm), channels.split(noise.alm)
    variance = variance_from_halves(first, second, kept) if variance is None else variance
    sky_weights = faint_and_deep(_brightest(mean_channels[1], noise_channels[1]), variance, kept)
    taper = None if mask is None else apodize(close_pinholes(mask), _TAPER_DEG).astype(np.float32)
    searched = kept if taper is None else kept & (taper >= 0.1 * taper.max())
    if sky_weights is not None:
        taper = sky_weights * (1 if taper is None else taper)
    total_sums, noise_sums = (_tapered_covariance(*each, taper) for each in (mean_channels, noise_channels))

    sums = total_sums + _main_foreground(total_sums, noise_sums, channels.share)
    sky_fraction = 1.0 if taper is None else float(np.mean(taper**2))
    source = target_beam[:, None] * channels.response(radio_spectrum(np.array([band.ghz for band in instrument.bands])))
    source[:2] = 0
    faint = _FAINT_SOURCES_UK2 * sky_fraction * np.einsum("l,li,lj->lij", 2 * np.arange(lmax + 1) + 1, source, source)
    weights = harmonic_weights(sums - (1 - _NOISE_SHARE) * noise_sums + faint, sky_fraction, mean.uncertainty)

    source_left = source[:, 0] - (weights * source[:, 1:]).sum(axis=-1)
    half_sums, modes = windowed(sums + noise_sums, sky_fraction)
    half_power = with_floor(half_sums.mean(axis=0) / modes[:, None, None])[:, 1:, 1:]
    halves = []
    for sign in (1, -1):
        reference, free = (own + sign * other for own, other in zip(mean_channels, noise_channels, strict=True))
        alm = subtract(reference, free, weights)
        # One CMB-free channel can't tell a source from dust. Each split finds its own, so their noises stay apart.
        if len(free) > 1:
            alm -= filter_alm(find_sources(free, source[:, 1:], half_power, searched), source_left)
        halves.append(
            with_level(synthesis(alm, nside), mean.levels + sign * noise.levels, restoring, kept, polarized=True)
        )
    return Nulled(halves, sky_weights)


def _brightest(free: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The (stokes, alm) of the CMB-free channel that is farthest above its noise, without the largest scales."""
    lowest, highest = _BRIGHTNESS_ELL
    free, noise = (filter_alm(truncate_alm(alm, highest), np.arange(highest + 1) >= lowest) for alm in (free, noise))
    total, noisy = (np.square(np.abs(alm)).sum(axis=(1, 2), dtype=float) for alm in (free, noise))
    return free[np.argmax(total / (noisy + 1e-9 * total.max() + 1e-100))]


def _tapered_covariance(reference: np.ndarray, free: np.ndarray, taper: np.ndarray | None) -> np.ndarray:
    """Beams that reach over the cut leave some CMB in the CMB-free channels, which mustn't be fitted."""
    if taper is None:
        return covariance(reference, free)
    maps = synthesis(np.concatenate([reference[None], free]), nside_of(taper))
    alm = analysis(maps * taper, lmax_of(reference))
    return covariance(alm[0], alm[1:])


def _main_foreground(total_sums: np.ndarray, noise_sums: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Sums for the brightest foreground, were it as far above the noise at every ℓ as it is on large scales.

    On small scales it is too faint for its spectrum to be measured, and still bright enough to bias BB.
    """
    bright, noise = (sums[-1, : _BRIGHT_LMAX + 1].sum(axis=0) for sums in (total_sums - noise_sums, noise_sums))
    powers, axes = np.linalg.eigh(bright[1:, 1:])
    axis = axes[:, -1]
    spectrum = bright[:, 1:] @ axis / np.sqrt(max(powers[-1], axis @ noise[1:, 1:] @ axis, 1e-100))
    seen = spectrum * share.T
    return seen[:, :, None] * seen[:, None] * noise_sums[..., :1, :1] / (noise[0, 0] + 1e-100)
