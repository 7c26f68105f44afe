"""Many linear combinations of harmonic coefficients at once, with weights that depend on ℓ."""

from functools import lru_cache

import numpy as np

from cmbnet.sphere.transforms import alm_ell, lmax_of


def combine_alm(alm: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(output, stokes, alm) from (input, stokes, alm) and (stokes or 1, ℓ, output, input).

    Sorted by ℓ, each multipole is one matrix product, which is several times as fast as filtering each pair.
    """
    lmax = lmax_of(alm)
    order, inverse = _by_ell(lmax)
    weights = np.broadcast_to(weights.astype(np.float32), (alm.shape[1], *weights.shape[1:]))
    combined = np.empty((weights.shape[2], *alm.shape[1:]), np.complex64)
    for stokes, matrices in enumerate(weights):
        given = alm[:, stokes].astype(np.complex64, copy=False).take(order, axis=1).view(np.float32)
        mixed = np.empty((len(combined), given.shape[1]), np.float32)
        for ell in range(lmax + 1):
            modes = slice(ell * (ell + 1), (ell + 1) * (ell + 2))
            np.matmul(matrices[ell], given[:, modes], out=mixed[:, modes])
        for row, values in zip(combined[:, stokes], mixed.view(np.complex64), strict=True):
            values.take(inverse, out=row, mode="clip")
    return combined


@lru_cache(maxsize=3)
def _by_ell(lmax: int) -> tuple[np.ndarray, np.ndarray]:
    """The order that sorts coefficients by ℓ, and the one that undoes it."""
    ell = alm_ell(lmax).astype(np.int64)
    rank = ell * (ell + 1) // 2 + np.repeat(np.arange(lmax + 1), np.arange(lmax + 1, 0, -1))
    order = np.empty_like(rank)
    order[rank] = np.arange(rank.size)
    return order, rank
