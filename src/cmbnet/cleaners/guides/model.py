"""A physical model of the channels' covariance, whose amplitudes are fitted to the CMB-free channels alone.

An ILC learns how much of a foreground its map holds from that map, where the CMB mimics some by chance. This model
gets it from the foregrounds' known spectra instead, so it has other errors than an ILC, above all on large scales.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cmbnet.ilc.faint import FaintSky
from cmbnet.instrument.responses import responses
from cmbnet.observations import Observations


class Source(NamedTuple):
    """D_ℓ at ℓ = 100 on a typical faint sky, in T and in E or B, in the unit of `responses`, and C_ℓ's slope."""

    intensity: float
    polarization: float
    slope: float = -2.7


SOURCES = {
    "dust": Source(30, 0.3),
    "dust_beta": Source(0.3, 3e-3),
    "dust_temperature": Source(0.3, 3e-3),
    "synchrotron": Source(20, 1.0),
    "synchrotron_beta": Source(0.5, 0.02),
    "free_free": Source(20, 1e-4),
    "spinning_dust": Source(30, 1e-3),
    "co": Source(1e-4, 1e-8),
    "cib": Source(1.0, 1e-5, -1.0),
    "cib_beta": Source(0.1, 1e-6, -1.0),
    "tsz": Source(1e-13, 1e-20, -1.2),
    "radio": Source(0.2, 2e-4, 0.0),
}
_LEAST_SHARES = {
    "dust_beta": ("dust", 3e-3),
    "dust_temperature": ("dust", 1e-3),
    "synchrotron_beta": ("synchrotron", 0.01),
}
_ROUNDS = 25
_PRIOR_MODES = 4.0  # an amplitude's start counts as this many measured modes


class Fit(NamedTuple):
    """The model of one needlet."""

    amplitudes: np.ndarray
    """Of each source and then of each band's noise, over the typical or stated ones."""
    covariance: np.ndarray
    """(channel, channel) of all but the CMB."""
    noise: np.ndarray


class SkyModel:
    """Each source, and each band's noise, is one direction among the channels at each multipole."""

    def __init__(self, observations: Observations, matrix: np.ndarray) -> None:
        """`matrix` is (ℓ, channel, band), with the one channel that holds the CMB first."""
        self.ell = ell = np.arange(len(matrix))
        spectra = responses(observations.instrument, list(SOURCES))
        self.seen = np.einsum("lcb,bl,sb->slc", matrix, observations.beams, spectra, optimize=True)
        """(source, ℓ, channel): one unit of each source."""
        self.polarized = polarized = observations.maps.shape[1] == 2
        levels = np.array([[source.polarization if polarized else source.intensity] for source in SOURCES.values()])
        slopes = np.array([[source.slope] for source in SOURCES.values()])
        self.shapes = 2 * np.pi / 100**2 * (np.maximum(ell, 10) / 100) ** slopes
        sources = self.seen * np.sqrt(levels * self.shapes)[..., None]
        self._parts = np.concatenate([sources, matrix.transpose(2, 0, 1) * np.sqrt(observations.noise_cl)[..., None]])

    def mode_weights(self, faint: FaintSky) -> np.ndarray:
        """(ℓ,): what takes a spectrum to its share of the covariance that a needlet saw."""
        return faint.window**2 * (2 * self.ell[: faint.window.size] + 1) / (4 * np.pi)

    def fit(self, faint: FaintSky) -> Fit:
        """The likeliest amplitudes for one needlet."""
        parts = self._parts[:, : faint.window.size] * np.sqrt(self.mode_weights(faint))[:, None]
        parts = parts.swapaxes(1, 2) @ parts
        scale = np.diag(faint.covariance)[1:] ** -0.5
        measured, free = (x[..., 1:, 1:] * np.outer(scale, scale) for x in (faint.covariance, parts))
        amplitudes, flat = np.ones(len(parts)), free.reshape(len(parts), -1)
        for _ in range(_ROUNDS):
            inverse = np.linalg.inv((amplitudes @ flat).reshape(measured.shape) + 1e-9 * np.eye(len(scale)))
            seen, expected = (faint.modes * flat @ x.ravel() for x in (inverse @ measured @ inverse, inverse))
            # The multiplicative step of Févotte & Idier 2011, with a weak pull towards the start.
            pull = _PRIOR_MODES / amplitudes
            amplitudes *= ((np.abs(seen) + pull / amplitudes**0.25) / (np.abs(expected) + pull)) ** 0.7
            _hold_moments(amplitudes)
        noise = slice(len(SOURCES), None)
        return Fit(amplitudes, np.tensordot(amplitudes, parts, 1), np.tensordot(amplitudes[noise], parts[noise], 1))

    def covariance(self, fits: Sequence[Fit], shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(ℓ, channel, channel) of all but the CMB, and of the noise alone. `shares` are the needlets' windows."""
        amplitudes = np.exp(np.log([fit.amplitudes for fit in fits]).T @ shares)
        parts = (self._parts * np.sqrt(amplitudes)[..., None]).transpose(1, 2, 0)
        noise = parts[..., len(SOURCES) :]
        return parts @ parts.swapaxes(1, 2), noise @ noise.swapaxes(1, 2)


def _hold_moments(amplitudes: np.ndarray) -> None:
    """A spectrum is never known exactly, so its moments keep a share of its power."""
    names = list(SOURCES)
    for moment, (parent, share) in _LEAST_SHARES.items():
        least = share * amplitudes[names.index(parent)] * SOURCES[parent].intensity / SOURCES[moment].intensity
        amplitudes[names.index(moment)] = max(amplitudes[names.index(moment)], least)
