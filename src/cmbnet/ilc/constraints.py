"""Channels for an ILC that keeps one spectrum and has no response to others (Remazeilles et al. 2011).

As many bands as there are spectra, the pivots, are solved for the amplitudes. The base is the amplitude that is kept,
and each other band, less what the amplitudes explain of it, is a free channel. No weights can then break a constraint.
"""

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.observations import BandMaps
from cmbnet.observations.channels import Channels, variances_at_target
from cmbnet.sphere.transforms import mix_alm

MOST_SHARPENING = 1e3
"""Of a pivot. Beyond it a map is little but that band's noise."""


def constrained_channels(bands: BandMaps, spectrum: np.ndarray | None, nulls: np.ndarray | None) -> np.ndarray:
    """(channel, band, ℓ): the base, which holds `spectrum` at the target beam, and then the channels that hold none.

    `spectrum` is (band,), or None for the CMB's. No channel responds to any of the (spectrum, band) `nulls`.
    """
    return channels_of(bands.rough_alm, bands.beams, bands.target_beam, spectrum, nulls)


def channels_of(
    alm: np.ndarray, beams: np.ndarray, target_beam: np.ndarray, spectrum: np.ndarray | None, nulls: np.ndarray | None
) -> np.ndarray:
    """`constrained_channels` for (band, stokes, alm)."""
    variances = variances_at_target(alm, beams, target_beam)
    channels = Channels.around(int(variances.argmin()), beams, target_beam)
    if spectrum is None and (nulls is None or not len(nulls)):
        return channels.matrix
    spectra = np.vstack([np.ones(len(alm)) if spectrum is None else spectrum, *(() if nulls is None else nulls)])
    pivots = _pivots(spectra / np.sqrt(variances + 1e-100))
    if (blurred := target_beam > MOST_SHARPENING * beams[pivots].min(axis=0)).any():
        raise CmbnetError(
            f"the bands that tell these spectra apart resolve the result's beam only to ℓ = {blurred.argmax()}: "
            "give a wider fwhm_arcmin=, or deproject less"
        )
    identity = np.eye(len(alm))[..., None]
    sharpened = identity[pivots] * (target_beam / np.maximum(beams[pivots], 1e-300))[:, None]
    amplitudes = np.tensordot(np.linalg.inv(spectra[:, pivots].T), sharpened, 1)
    free = identity * channels.filters - channels.band_shares[:, None] * np.tensordot(spectra.T, amplitudes, 1)
    return np.concatenate([amplitudes[:1], np.delete(free, pivots, axis=0)])


def mixed(matrix: np.ndarray, alm: np.ndarray) -> np.ndarray:
    """(channel, stokes, alm) from a (channel, band, ℓ) matrix and (band, stokes, alm). Most of the matrix is zero."""
    channels = np.zeros((len(matrix), *alm.shape[1:]), alm.dtype)
    for channel, row in zip(channels, matrix, strict=True):
        for band in np.flatnonzero(row.any(axis=1)):
            channel += mix_alm(alm[band, None], row[band, None])
    return channels


def _pivots(signal_to_noise: np.ndarray) -> list[int]:
    """The bands that best tell the rows of (spectrum, band) apart, by a QR decomposition with greedy pivoting."""
    rows = signal_to_noise / np.linalg.norm(signal_to_noise, axis=1, keepdims=True)
    left, pivots = np.linalg.qr(rows.T).Q, []
    for _ in rows:
        pivots.append(int(np.linalg.norm(left, axis=1).argmax()))
        direction = left[pivots[-1]] / np.linalg.norm(left[pivots[-1]])
        left = left - np.outer(left @ direction, direction)
    return pivots
