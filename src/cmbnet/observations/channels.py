"""Band maps as one channel that holds the CMB, the base, and others that hold none.

Every ILC here, and the hybrid, subtracts multiples of the CMB-free channels from the base. That is the usual
constrained minimum, written so that the response to the CMB is one whatever the weights are.
"""

from typing import Self

import numpy as np

from cmbnet.sphere.spectra import cross_spectrum
from cmbnet.sphere.transforms import filter_alm, lmax_of, mix_alm

MAX_GAIN = 30.0
"""A band fades out where its beam is this many times below the reference band's: only noise is left of it."""


class Channels:
    """The base is a weighted mean of the bands, and each CMB-free channel is a band less the base at that band's beam.

    `filters` (band, ℓ) bring the bands towards the target beam, and `shares` (band, ℓ) say how much of the CMB at that
    beam each then holds. The band with the most weight, the `reference`, has no CMB-free channel of its own.
    """

    def __init__(self, filters: np.ndarray, shares: np.ndarray, weights: np.ndarray) -> None:
        self.reference = int(weights.argmax())
        self.others = np.delete(np.arange(len(weights)), self.reference)
        self.filters, self.band_shares = filters, shares
        self._in_base = np.flatnonzero(weights)
        self._base = weights[:, None] * filters / (weights @ shares)
        self.share = np.vstack([np.ones(shares.shape[1]), shares[self.others]])
        """(channel, ℓ): one for the base, then how much of its band's difference from the base each channel holds."""

    @classmethod
    def around(cls, reference: int, beams: np.ndarray, target_beam: np.ndarray) -> Self:
        """With one band as the base."""
        own = beams[reference]
        seen = np.abs(own) > 1e-6 * np.abs(target_beam)
        to_target = np.divide(target_beam, own, out=np.zeros(own.size), where=seen)
        ratio = np.divide(beams, own, out=np.zeros(beams.shape), where=seen).clip(-1e6, 1e6)
        inverse = ratio**3 / (ratio**4 + MAX_GAIN**-4)  # 1 / ratio, rolled off to zero as the ratio goes there
        inverse[reference] = ratio[reference] = 1
        return cls(inverse * to_target, inverse * ratio, np.eye(len(beams))[reference])

    @property
    def matrix(self) -> np.ndarray:
        """(channel, band, ℓ): what `split` does, with the base first."""
        own = np.eye(len(self.filters))[self.others, :, None] * self.filters
        return np.concatenate([self._base[None], own - self.share[1:, None] * self._base])

    def response(self, spectrum: np.ndarray) -> np.ndarray:
        """(ℓ, channel): a (band,) spectrum in channels that are `around` one band, less the target beam."""
        own = spectrum[self.reference]
        return self.share.T * np.append(own, spectrum[self.others] - own)

    def split(self, alm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The base (stokes, alm) and the CMB-free channels (band - 1, stokes, alm), at the target beam."""
        base = mix_alm(alm[self._in_base], self._base[self._in_base])
        free = np.empty((len(self.others), *base.shape), base.dtype)
        for channel, band, share in zip(free, self.others, self.share[1:], strict=True):
            np.subtract(filter_alm(alm[band], self.filters[band]), filter_alm(base, share), out=channel)
        return base, free


def quietest_band(alm: np.ndarray, beams: np.ndarray, target_beam: np.ndarray) -> int:
    """The band of (band, stokes, alm) that has the least variance at the target beam."""
    return int(variances_at_target(alm, beams, target_beam).argmin())


def variances_at_target(alm: np.ndarray, beams: np.ndarray, target_beam: np.ndarray) -> np.ndarray:
    """(band,): 4π times the variance that each of (band, stokes, alm) would have at the target beam."""
    ell = np.arange(lmax_of(alm) + 1)
    power = np.array([cross_spectrum(one, one).sum(axis=0) for one in alm]) * (2 * ell + 1)
    gain = np.abs(target_beam[ell]) / np.maximum(np.abs(beams[:, ell]), 1e-100)
    return (power * gain**2).sum(axis=1)
