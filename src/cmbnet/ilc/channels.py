"""Band maps as one channel that holds the CMB and others that hold none.

Every ILC here subtracts multiples of the CMB-free channels from the first. That is the usual constrained minimum,
written so that the response to the CMB is one whatever the weights are.
"""

import numpy as np

from cmbnet.sphere.inpaint import inpaint
from cmbnet.sphere.spectra import cross_spectrum
from cmbnet.sphere.transforms import analysis, filter_alm

MAX_GAIN = 30.0
"""A band fades out where its beam is this many times below the reference band's: only noise is left of it."""


def band_alm(maps: np.ndarray, mask: np.ndarray | None, lmax: int) -> np.ndarray:
    """(band, stokes, alm) without zero levels. The cut is filled smoothly, so beam ratios don't ring at its edge."""
    kept = maps if mask is None else maps[..., mask]
    levelled = (maps - kept.mean(axis=-1, keepdims=True, dtype=np.float64).astype(maps.dtype)).astype(np.float32)
    return analysis(levelled if mask is None else inpaint(levelled, mask), lmax, iterations=1)


class Channels:
    """The filters from bands to channels. The reference is the band that is quietest at the target beam."""

    def __init__(self, alm: np.ndarray, beams: np.ndarray, target_beam: np.ndarray) -> None:
        ell = np.arange(target_beam.size)
        power = cross_spectrum(alm, alm).sum(axis=1) * (2 * ell + 1)
        gain = np.abs(target_beam) / np.maximum(np.abs(beams), 1e-100)
        self.reference = int(np.argmin((power * gain**2).sum(axis=1)))
        self._others = np.delete(np.arange(len(beams)), self.reference)
        own = beams[self.reference]
        seen = np.abs(own) > 1e-6 * np.abs(target_beam)
        self._to_target = np.divide(target_beam, own, out=np.zeros(ell.size), where=seen)
        self._ratio = np.divide(beams[self._others], own, out=np.zeros((len(beams) - 1, ell.size)), where=seen)
        self._ratio = self._ratio.clip(-1e6, 1e6)
        # 1 / ratio, rolled off to zero as the ratio goes there.
        self._inverse = self._ratio**3 / (self._ratio**4 + MAX_GAIN**-4)
        self.share = np.vstack([np.ones(ell.size), self._inverse * self._ratio])
        """(channel, ℓ): one for the reference, then how much of its band's difference from it each channel holds."""

    def response(self, spectrum: np.ndarray) -> np.ndarray:
        """(ℓ, channel): the reference and the CMB-free channels for a (band,) spectrum, less the target beam."""
        own = spectrum[self.reference]
        return self.share.T * np.append(own, spectrum[self._others] - own)

    def split(self, alm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The reference (stokes, alm) and the CMB-free channels (band - 1, stokes, alm), at the target beam."""
        reference = filter_alm(alm[self.reference], self._to_target)
        free = filter_alm(alm[self._others], (self._inverse * self._to_target)[:, None])
        free -= filter_alm(reference, self.share[1:, None])
        return reference, free
