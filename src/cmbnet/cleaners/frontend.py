"""The hybrid's first step: a needlet ILC, and maps with no response to the CMB."""

from dataclasses import dataclass, replace

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.ilc.harmonic import pixel_weights, subtract
from cmbnet.ilc.needlet import Needlet, fit_needlets
from cmbnet.instrument.bands import Instrument
from cmbnet.nets.settings import FirstStep
from cmbnet.observations import Observations
from cmbnet.observations.channels import Channels
from cmbnet.sphere.levels import remove_zero_levels, zero_levels
from cmbnet.sphere.transforms import ALIASED_STEP, analysis, mix_alm, synthesis

_MAX_SHARPENING = 4.0  # beyond this a band is left blurrier than the target, since its noise would swamp the rest
_UNDERSAMPLED_BEAM = 0.85


class Frontend:
    """Turns band maps into channels: their needlet ILC, the CMB-free maps, and the ILC less the base.

    The base is the inverse-noise-weighted mean of the bands at the target beam. The CMB-free maps, one fewer than
    the bands, mix the differences between the bands and the base so that their noise is uncorrelated. The CMB cancels
    in them at every multipole. A single band has the base as its only channel.
    """

    def __init__(self, instrument: Instrument, nside: int, settings: FirstStep, *, spin: int = 0) -> None:
        self.settings = settings
        self.nside = nside
        self.lmax = 3 * nside - 1
        target = instrument.target_beam(self.lmax, spin=spin)
        self.mixing, self.noise_uk = _mixing(instrument, np.maximum(target, 1e-30), spin)
        """The (channel, band, ℓ) matrix, and the rms in each channel of noise at the instrument's nominal depth."""
        # Cutting at the band limit removes a quarter of white noise, but distorts a sky that is still strong there.
        self.band_limited = target[-1] < _UNDERSAMPLED_BEAM and not instrument.smoothed_fwhm_arcmin
        alike = (instrument.beams(self.lmax, spin=spin)[:, -1] * _MAX_SHARPENING >= target[-1]).all()
        self._lean = settings.lean and self.band_limited and bool(alike) and len(self.mixing) > 1

    @property
    def n_channels(self) -> int:
        return len(self.mixing) + (len(self.mixing) > 1)

    def fit(self, observations: Observations) -> tuple[FittedFrontend, np.ndarray]:
        """The ILC's weights for these maps, and their channels."""
        step = FittedFrontend(self.mixing, bool(self.band_limited), bool(self._lean))
        mixed = step.mixed(observations)
        if len(mixed) == 1:
            return step, step.channels(mixed, None, observations)
        weights = pixel_weights(mixed[0], mixed[1:], observations.uncertainty)
        start = subtract(mixed[0], mixed[1:], weights)
        cleaned, needlets = fit_needlets(start, mixed[1:], observations, self.settings, merge_top=self._lean)
        return replace(step, weights=weights, needlets=tuple(needlets)), step.channels(mixed, cleaned, observations)

    def matched(self, observations: Observations) -> np.ndarray:
        """(band, stokes, pixel): the base and the CMB-free maps alone, which are linear in the observed maps."""
        step = FittedFrontend(self.mixing, bool(self.band_limited), lean=False)
        channels = step.synthesis(step.mixed(observations), observations)
        return channels - zero_levels(channels, observations.kept)[..., None]


@dataclass(frozen=True, eq=False)
class FittedFrontend:
    """A linear map from the bands to (channel, stokes, pixel), whatever their zero levels and unkept pixels are."""

    mixing: np.ndarray
    band_limited: bool
    lean: bool
    weights: np.ndarray | None = None
    needlets: tuple[Needlet, ...] = ()

    def __call__(self, observations: Observations) -> np.ndarray:
        mixed, cleaned = self.mixed(observations), None
        if self.weights is not None:
            cleaned = subtract(mixed[0], mixed[1:], self.weights)
            for needlet in self.needlets:
                needlet.subtract(cleaned, needlet.fields(mixed[1:, needlet.stokes]))
        return self.channels(mixed, cleaned, observations)

    def mixed(self, observations: Observations) -> np.ndarray:
        return _mix(self.mixing, self._alm(observations))

    def channels(self, mixed: np.ndarray, cleaned: np.ndarray | None, observations: Observations) -> np.ndarray:
        """From the coefficients of the base and the CMB-free maps, and of their ILC."""
        channels, nside = self.synthesis(mixed, observations), observations.nside
        if cleaned is not None:
            ilc = synthesis(cleaned, nside)
            channels = np.concatenate([ilc[None], channels[1:], ilc - channels[:1]])
            if self.lean:
                # A foreground's alias has its spectrum, so the ILC has removed that too, and only the CMB's is left.
                channels[0] += synthesis(ALIASED_STEP * (cleaned - analysis(ilc, observations.lmax)), nside)
        return remove_zero_levels(channels, observations.kept)

    def synthesis(self, mixed: np.ndarray, observations: Observations) -> np.ndarray:
        if self.band_limited:
            return synthesis(mixed, observations.nside)
        at_limit = self.mixing[..., -1:]
        channels = np.tensordot(at_limit[..., 0].astype(np.float32), observations.filled, 1)
        channels += synthesis(_mix(self.mixing - at_limit, self._alm(observations)), observations.nside)
        return channels

    def _alm(self, observations: Observations) -> np.ndarray:
        return observations.rough_alm if self.lean else observations.alm


def _mix(mixing: np.ndarray, alm: np.ndarray) -> np.ndarray:
    return np.stack([mix_alm(alm, row) for row in mixing])


def _mixing(instrument: Instrument, target: np.ndarray, spin: int) -> tuple[np.ndarray, float]:
    lmax = target.size - 1
    relative_beam = np.maximum(instrument.beams(lmax, spin=spin), 1e-30) / target
    gain = np.minimum(1 / relative_beam, _MAX_SHARPENING)
    response = gain * relative_beam
    noise = (instrument.depths_uk_arcmin(spin=spin)[:, None] * instrument.noise_windows(lmax, spin=spin)) ** 2
    modes = (2 * np.arange(lmax + 1) + 1) / (lmax + 1) ** 2

    weights = (response**2 @ modes) / ((gain**2 * noise) @ modes)
    weights /= weights.sum()
    if (weights @ response).min() < 0.01:
        raise CmbnetError(
            f"no band of {instrument.name} resolves a {instrument.target_fwhm_arcmin}′ beam up to ℓ = {lmax}: "
            "raise target_fwhm_arcmin or lower nside"
        )
    matrix = Channels(gain, response, weights).matrix
    base, differences = matrix[0], matrix[1:]
    covariance = np.einsum("ibl,jbl,bl,l->ij", differences, differences, noise, modes)
    base_rms = np.sqrt(np.sum((base**2 * noise) @ modes))
    whitening = base_rms * np.linalg.inv(np.linalg.cholesky(covariance))
    noise_uk = np.radians(base_rms / 60) * (lmax + 1) / np.sqrt(4 * np.pi)
    return np.concatenate([base[None], np.tensordot(whitening, differences, 1)]), float(noise_uk)
