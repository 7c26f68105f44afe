"""Weights that are the same all over the sky: one set (pixel ILC), or one per multipole (harmonic ILC)."""

import numpy as np

from cmbnet.sphere.transforms import lmax_of, m_starts, mix_alm

FLOOR = 1e-5
"""CMB-free power below this fraction of the reference's is rounding or aliasing of the CMB, and isn't fitted."""
_FLOOR_PER_UNCERTAINTY = 0.05
_BLOCK = 1 << 14
MODES = 500.0
"""The least width of a harmonic window, in modes per fitted weight. The ILC's bias goes as its inverse."""
RELATIVE_WIDTH = 0.08
"""The width Δℓ / ℓ where modes are plentiful."""


def covariance(reference: np.ndarray, free: np.ndarray) -> np.ndarray:
    """(stokes, ℓ, channel, channel): sums over m of products of the channels, with the reference first."""
    lmax = lmax_of(reference)
    channels = np.concatenate([reference[None], free]).swapaxes(0, 1)
    m_start = m_starts(lmax)
    sums = np.zeros((len(channels), lmax + 1, len(free) + 1, len(free) + 1))
    for ell in range(2, lmax + 1):
        modes = np.ascontiguousarray(channels[..., m_start[: ell + 1] + ell], np.complex128)
        modes[..., 1:] *= np.sqrt(2)
        real = modes.view(np.float64)
        sums[:, ell] = real @ real.swapaxes(1, 2)
    return sums


def with_floor(sums: np.ndarray, uncertainty: float = 0.0) -> np.ndarray:
    """Sums of products (..., channel, channel) whose CMB-free block is invertible, even with no noise.

    A fractional `uncertainty` in the bands' calibration leaves some CMB in those channels, and the weights would cancel
    the CMB with it (Dick et al. 2010). They can't use what lies below the floor, so that rises with the uncertainty.
    """
    diagonal = np.diagonal(sums, axis1=-1, axis2=-2)
    ridge = (FLOOR + _FLOOR_PER_UNCERTAINTY * uncertainty) * diagonal[..., :1] + 1e-12 * diagonal + 1e-100
    ridge[..., 0] = 1e-100
    return sums + ridge[..., None] * np.eye(sums.shape[-1])


def regress(sums: np.ndarray) -> np.ndarray:
    """(..., channel): the multiples of the CMB-free channels that best explain the reference."""
    return np.linalg.solve(sums[..., 1:, 1:], sums[..., 1:, :1])[..., 0]


def subtract(reference: np.ndarray, free: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The reference (stokes, alm) less the CMB-free channels times their (stokes, ℓ, channel) weights."""
    return reference - mix_alm(free, np.moveaxis(weights, -1, 0))


def pixel_weights(reference: np.ndarray, free: np.ndarray, uncertainty: float = 0.0) -> np.ndarray:
    """(stokes, ℓ, channel), all alike: the least variance of the map (Bennett et al. 2003), or of Q and U together."""
    lmax = lmax_of(reference)

    def products(part: slice) -> np.ndarray:
        channels = np.concatenate([reference[None, :, part], free[..., part]], dtype=np.complex128)
        real = channels.view(np.float64).reshape(len(free) + 1, -1)
        return real @ real.T

    # Coefficients with m > 0 stand for -m too. The monopole and dipole are left out, and blocks save memory.
    blocks = (slice(start, start + _BLOCK) for start in range(lmax + 2, reference.shape[-1], _BLOCK))
    sums = products(slice(2, lmax + 1)) / 2 + sum(map(products, blocks))
    return np.broadcast_to(regress(with_floor(sums, uncertainty)), (len(reference), lmax + 1, len(free)))


def harmonic_weights(sums: np.ndarray, sky_fraction: float, uncertainty: float = 0.0) -> np.ndarray:
    """(stokes, ℓ, channel): the least power around each multipole (Tegmark et al. 2003), in E and B apart."""
    return regress(with_floor(windowed(sums, sky_fraction)[0], uncertainty))


def windowed(sums: np.ndarray, sky_fraction: float) -> tuple[np.ndarray, np.ndarray]:
    """The `covariance` summed over a window around each multipole, and the (ℓ,) modes in that window."""
    ell = np.arange(sums.shape[1])
    # ℓ² counts modes, so a Gaussian in it holds as many at every ℓ, until the relative width takes over.
    sigma = np.hypot(MODES * (sums.shape[-1] - 1) / sky_fraction + 1, 2 * RELATIVE_WIDTH * ell**2)
    flat = sums.reshape(*sums.shape[:2], -1)
    averaged, modes = [], []
    for at in np.array_split(ell, 1 + ell.size // 256):
        window = np.exp(-0.5 * np.minimum(((at[:, None] ** 2 - ell**2) / sigma[at, None]) ** 2, 200))
        averaged.append(window @ flat)
        modes.append(window @ (2 * ell + 1))
    return np.concatenate(averaged, axis=1).reshape(sums.shape), np.concatenate(modes)
