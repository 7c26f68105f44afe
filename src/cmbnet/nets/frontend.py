"""The hybrid's fixed linear step: one map with unit response to the CMB, and maps with none."""

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Instrument
from cmbnet.sphere.inpaint import inpaint
from cmbnet.sphere.levels import remove_zero_levels
from cmbnet.sphere.transforms import analysis, filter_alm, synthesis

_MAX_SHARPENING = 4.0  # beyond this a band is left blurrier than the target, since its noise would swamp the rest
_UNDERSAMPLED_BEAM = 0.85


class Frontend:
    """Turns band maps into as many channels: first the base, then the CMB-free ones, whose noise is whitened.

    The base is the inverse-noise-weighted mean of the bands at the target beam. Each other channel mixes the
    differences between the bands and the base, so the CMB cancels in it at every multipole.
    """

    def __init__(self, instrument: Instrument, nside: int, *, spin: int = 0) -> None:
        self.nside = nside
        self.lmax = 3 * nside - 1
        target = instrument.target_beam(self.lmax, spin=spin)
        self.mixing, self.noise_uk = _mixing(instrument, np.maximum(target, 1e-30), spin)
        """The (channel, band, ℓ) matrix, and the rms in each channel of noise at the instrument's nominal depth."""
        # Cutting at the band limit removes a quarter of white noise, but distorts a sky that is still strong there.
        self.band_limited = target[-1] < _UNDERSAMPLED_BEAM and not instrument.smoothed_fwhm_arcmin

    def __call__(self, maps: np.ndarray, kept: np.ndarray) -> np.ndarray:
        """(band, stokes, pixel) to (channel, stokes, pixel): linear, and blind to zero levels and unkept pixels."""
        maps = remove_zero_levels(maps, kept)
        if not kept.all():
            maps = inpaint(maps, kept)
        if self.band_limited:
            channels = self._mix_harmonics(maps, self.mixing, iterations=1)
        else:
            at_limit = self.mixing[..., -1]
            channels = np.tensordot(at_limit.astype(np.float32), maps, 1)
            if np.ptp(self.mixing, axis=-1).max() > 0:
                channels += self._mix_harmonics(maps, self.mixing - at_limit[..., None], iterations=0)
        return channels * kept

    def _mix_harmonics(self, maps: np.ndarray, mixing: np.ndarray, *, iterations: int) -> np.ndarray:
        alm = analysis(maps, self.lmax, iterations=iterations)
        return synthesis(np.stack([filter_alm(alm, row[:, None]).sum(axis=0) for row in mixing]), self.nside)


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
    base = weights[:, None] * gain / (weights @ response)
    differences = np.eye(len(weights))[..., None] * gain - response[:, None] * base
    differences = np.delete(differences, weights.argmax(), axis=0)
    covariance = np.einsum("ibl,jbl,bl,l->ij", differences, differences, noise, modes)
    base_rms = np.sqrt(np.sum((base**2 * noise) @ modes))
    whitening = base_rms * np.linalg.inv(np.linalg.cholesky(covariance))
    noise_uk = np.radians(base_rms / 60) * (lmax + 1) / np.sqrt(4 * np.pi)
    return np.concatenate([base[None], np.tensordot(whitening, differences, 1)]), float(noise_uk)
