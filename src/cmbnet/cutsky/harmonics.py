"""Real spherical harmonics, in the paper's order.

Mode ℓ² + ℓ + m is √2 Re Y_ℓm for m > 0, Y_ℓ0, and √2 Im Y_ℓ|m| for m < 0. They are orthonormal, so each coefficient
has variance C_ℓ. Vectors of modes leave out the monopole and the dipole, and so start at ℓ = 2.
"""

import math

import numpy as np
from numpy.polynomial.legendre import legvander

from cmbnet.sphere.transforms import alm_ell, lmax_of, synthesis

UNKNOWN = 4
"""The number of monopole and dipole modes."""


def mode_numbers(lmax: int, *, lmin: int = 2) -> tuple[np.ndarray, np.ndarray]:
    """ℓ and m of each mode."""
    index = np.arange(lmin**2, (lmax + 1) ** 2)
    ell = np.sqrt(index).astype(int)
    return ell, index - ell * (ell + 1)


def _positions(lmax: int, top: int, lmin: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each mode lies in healpy's coefficients up to `top`, seen as pairs of reals, and its factor there."""
    ell, m = mode_numbers(lmax, lmin=lmin)
    index = abs(m) * (2 * top + 1 - abs(m)) // 2 + ell
    return 2 * index + (m < 0), np.where(m == 0, 1, np.sign(m) * math.sqrt(2))


def to_alm(modes: np.ndarray, *, lmin: int = 2) -> np.ndarray:
    """healpy's complex coefficients from real modes (..., mode)."""
    lmax = math.isqrt(modes.shape[-1] + lmin**2) - 1
    position, factor = _positions(lmax, lmax, lmin)
    pairs = np.zeros((*modes.shape[:-1], 2 * alm_ell(lmax).size))
    pairs[..., position] = modes / factor
    return pairs.view(complex)


def from_alm(alm: np.ndarray, lmax: int, *, lmin: int = 2) -> np.ndarray:
    """Real modes up to `lmax` from healpy's complex coefficients (..., alm)."""
    position, factor = _positions(lmax, lmax_of(alm), lmin)
    return np.ascontiguousarray(alm, complex).view(float)[..., position] * factor


def to_map(modes: np.ndarray, nside: int, *, lmin: int = 2) -> np.ndarray:
    """The maps (..., pixel) of real modes."""
    return synthesis(to_alm(modes, lmin=lmin)[..., None, :], nside)[..., 0, :]


def tophat_window(diameter_deg: float, lmax: int) -> np.ndarray:
    """The transform of a uniform disc: the mean of P_ℓ(cos θ) over it."""
    if diameter_deg == 0:
        return np.ones(lmax + 1)
    rim = math.cos(math.radians(diameter_deg / 2))
    legendre = np.concatenate([[1.0], legvander(rim, lmax + 1)[0]])
    return (legendre[:-2] - legendre[2:]) / ((2 * np.arange(lmax + 1) + 1) * (1 - rim))
