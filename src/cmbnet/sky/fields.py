"""Gaussian random fields whose large scales don't depend on the resolution."""

import math
from functools import lru_cache

import numpy as np

from cmbnet.sphere.transforms import alm_ell, filter_alm, synthesis


def truncated_normal(rng: np.random.Generator, size: int, *, cut: float) -> np.ndarray:
    """Standard normal draws, redrawn until they lie within ±cut."""
    values = rng.standard_normal(size)
    while (beyond := np.flatnonzero(np.abs(values) > cut)).size:
        values[beyond] = rng.standard_normal(beyond.size)
    return values


@lru_cache(maxsize=8)
def _rank_by_ell(lmax: int) -> np.ndarray:
    ell = alm_ell(lmax).astype(np.int64)
    return ell * (ell + 1) // 2 + np.repeat(np.arange(lmax + 1), np.arange(lmax + 1, 0, -1))


def nested_white_alm(lmax: int, rng: np.random.Generator) -> np.ndarray:
    """(alm,) with C_ℓ = 1, drawn in order of ℓ, so that a higher lmax only adds to the same field."""
    rank = _rank_by_ell(lmax)
    alm = rng.standard_normal(2 * rank.size, np.float32).view(np.complex64).take(rank)
    alm[: lmax + 1] = alm[: lmax + 1].real
    alm[lmax + 1 :] *= math.sqrt(0.5)
    return alm


def mix(correlation: float, shared: np.ndarray, own: np.ndarray) -> np.ndarray:
    """A field with that correlation with `shared`, and the same variance."""
    return correlation * shared + math.sqrt(1 - correlation**2) * own


def power_law(lmax: int, *, slope: float, pivot: float) -> np.ndarray:
    """C_ℓ ∝ ℓ^slope for ℓ ≥ 2, with unit variance per ln ℓ at the pivot."""
    ell = np.maximum(np.arange(lmax + 1.0), 1)
    return np.where(ell >= 2, 2 * np.pi / (ell * (ell + 1)) * (ell / pivot) ** (slope + 2), 0)


def variance(cl: np.ndarray) -> float:
    """The variance of a field with this spectrum."""
    return float(np.sum((2 * np.arange(cl.size) + 1) * cl) / (4 * np.pi))


def gaussian_field(cl: np.ndarray, nside: int, rng: np.random.Generator) -> np.ndarray:
    """(1, pixel) from a (ℓ,) spectrum, or (2, pixel) Q and U from (2, ℓ) EE and BB; cut at 3 Nside - 1."""
    cl = np.atleast_2d(cl)[:, : 3 * nside]
    white = np.stack([nested_white_alm(cl.shape[1] - 1, child) for child in rng.spawn(len(cl))])
    return synthesis(filter_alm(white, np.sqrt(cl)), nside)
