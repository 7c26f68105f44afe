"""Weights for one Galactic component, from a model of the bands' covariance instead of the measured one.

An ILC can't make these maps. Dust, CO and the rest trace each other, so it would use one to cancel another, and
where they are bright it would cancel each with the error of its own spectrum. Here every source is taken as
independent. The sources' powers are fitted to the measured covariance, as SMICA's are (Cardoso et al. 2008), and the
weights are those of generalised least squares.
"""

import numpy as np

from cmbnet.ilc.harmonic import covariance
from cmbnet.observations import BandMaps

_ROUNDS = 6
_NODES_PER_E_FOLD, _LEAST_WIDTH = 5, 6


def spectral_weights(
    bands: BandMaps,
    window: np.ndarray | None,
    noise_cl: np.ndarray,
    spectra: np.ndarray,
    shapes: np.ndarray,
    nulls: np.ndarray,
) -> np.ndarray:
    """(band, ℓ): what gives the first of the (source, band) `spectra` at the target beam, and none of the `nulls`.

    `shapes` (source, band, band) is each source's covariance per unit of power: its spectrum, and how that may vary.
    The powers are those on the sky under a smooth `window`, if one is given.
    """
    ell = np.arange(bands.lmax + 1)
    # In units of the noise, so that a band whose beam has faded drops out by itself.
    noise = np.sqrt(noise_cl.T)
    gains = bands.beams.T / noise
    alm = bands.rough_alm if window is None else bands.windowed_alm(window)
    sums = covariance(alm[0], alm[1:]).mean(axis=0) / noise[:, :, None] / noise[:, None]
    modes = (2 * ell + 1) * np.mean(bands.kept if window is None else bands.kept * window**2, dtype=float)

    nodes = _nodes(bands.lmax)
    hats = np.stack([np.interp(ell, nodes, one) for one in np.eye(nodes.size)]) * (ell >= 2)
    measured = np.tensordot(hats, sums, 1) / (hats @ modes)[:, None, None]
    at_nodes = np.sqrt((hats * modes) @ gains**2 / (hats @ modes)[:, None])
    powers = _powers(measured, at_nodes, spectra, shapes)
    powers = np.exp([np.interp(ell, nodes, np.log(one)) for one in powers.T]).T

    wanted = gains[..., None] * np.vstack([spectra[:1], nulls]).T
    size = np.linalg.norm(wanted, axis=1, keepdims=True) + 1e-150
    filters = np.linalg.solve(_model(powers, gains, shapes), wanted / size)
    normal = (wanted / size).swapaxes(1, 2) @ filters
    weights = np.matvec(filters, np.linalg.pinv(normal, rcond=1e-14)[..., 0]) / size[..., 0]
    return (weights / noise).T * bands.target_beam


def _nodes(lmax: int) -> np.ndarray:
    nodes = [2.0]
    while nodes[-1] < lmax:
        nodes.append(nodes[-1] + max(_LEAST_WIDTH, nodes[-1] / _NODES_PER_E_FOLD))
    return np.array(nodes)


def _model(powers: np.ndarray, gains: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """(ℓ, band, band) from the sources' (ℓ, source) powers and the bands' (ℓ, band) gains."""
    return np.tensordot(powers, shapes, 1) * gains[:, :, None] * gains[:, None] + np.eye(gains.shape[1])


def _powers(measured: np.ndarray, gains: np.ndarray, spectra: np.ndarray, shapes: np.ndarray) -> np.ndarray:
    """(node, source): by a fixed point of the likelihood, from the most that every band allows."""
    seen = gains[..., None] * spectra.T
    powers = most = (np.einsum("nbb->nb", measured)[..., None] / (seen**2 + 1e-100)).min(axis=1)
    for _ in range(_ROUNDS):
        filters = np.linalg.solve(_model(powers, gains, shapes), seen)
        response = (filters * seen).sum(axis=1) + 1e-100
        total = (filters * (measured @ filters)).sum(axis=1)
        powers = np.minimum(powers * total / response, most) + 1e-100
    return powers
