"""Spherical harmonic transforms on ducc0.

Maps are (..., stokes, pixel) in RING order and coefficients are (..., stokes, alm) in healpy's order. A stokes axis
of length 1 is T, and one of length 2 is (Q, U) or (E, B). Precision follows the input: float32 is twice as fast.
"""

import math
from functools import lru_cache
from typing import Any

import ducc0
import numpy as np

from cmbnet.resources import threads

ALIASED_STEP = 0.5
"""Above 2.5 Nside the polar rings count some modes twice. A whole Jacobi step would only flip that error's sign."""


def nside_of(maps: np.ndarray) -> int:
    """The resolution of maps whose last axis is the whole sky."""
    return math.isqrt(maps.shape[-1] // 12)


def lmax_of(alm: np.ndarray) -> int:
    """The band limit of coefficients with mmax = lmax."""
    return (math.isqrt(8 * alm.shape[-1] + 1) - 3) // 2


@lru_cache(maxsize=16)
def alm_ell(lmax: int) -> np.ndarray:
    """The multipole of each coefficient."""
    return np.concatenate([np.arange(m, lmax + 1, dtype=np.int32) for m in range(lmax + 1)])


@lru_cache(maxsize=16)
def _rings(nside: int) -> dict[str, Any]:
    return dict(ducc0.healpix.Healpix_Base(nside, "RING").sht_info())


def pixel_sin_latitude(nside: int) -> np.ndarray:
    """sin b of each pixel."""
    rings = _rings(nside)
    return np.repeat(np.cos(rings["theta"]).astype(np.float32), rings["nphi"].astype(np.int64))


def _spin(array: np.ndarray) -> int:
    return {1: 0, 2: 2}[array.shape[-2]]


def synthesis(alm: np.ndarray, nside: int) -> np.ndarray:
    """Maps from coefficients."""
    maps = np.empty((*alm.shape[:-1], 12 * nside**2), alm.real.dtype)
    for i in np.ndindex(alm.shape[:-2]):
        ducc0.sht.synthesis(
            alm=alm[i], map=maps[i], lmax=lmax_of(alm), spin=_spin(alm), nthreads=threads(), **_rings(nside)
        )
    return maps


def analysis(maps: np.ndarray, lmax: int, *, iterations: int = 0) -> np.ndarray:
    """Coefficients from maps. Each Jacobi iteration costs two more transforms, and matters above 2 Nside."""
    nside = nside_of(maps)
    alm = np.empty((*maps.shape[:-1], (lmax + 1) * (lmax + 2) // 2), np.result_type(maps, np.complex64))
    for i in np.ndindex(maps.shape[:-2]):
        ducc0.sht.adjoint_synthesis(
            map=maps[i], alm=alm[i], lmax=lmax, spin=_spin(maps), nthreads=threads(), **_rings(nside)
        )
    alm *= 4 * np.pi / maps.shape[-1]
    for iteration in range(iterations):
        alm = refine_alm(alm, maps, first=iteration == 0)
    return alm


def refine_alm(alm: np.ndarray, maps: np.ndarray, *, first: bool = True) -> np.ndarray:
    """One Jacobi iteration towards the coefficients of `maps`. One map at a time, to save memory."""
    nside, lmax = nside_of(maps), lmax_of(alm)
    step = ALIASED_STEP if first and lmax > 2.5 * nside else 1.0
    refined = np.empty_like(alm)
    for i in np.ndindex(maps.shape[:-2]):
        refined[i] = alm[i] + step * analysis(maps[i] - synthesis(alm[i], nside), lmax)
    return refined


def filter_alm(alm: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Multiply by a function of ℓ. The window's leading axes broadcast against those of `alm`."""
    window = window[..., : lmax_of(alm) + 1].astype(alm.dtype)
    return alm * np.concatenate([window[..., m:] for m in range(lmax_of(alm) + 1)], axis=-1)


def mix_alm(alm: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """The sum over the first axis of `filter_alm`."""
    total = np.zeros(alm.shape[1:], alm.dtype)
    for one, window in zip(alm, windows, strict=True):
        total += filter_alm(one, window)
    return total


def m_starts(lmax: int) -> np.ndarray:
    """For each m, where its coefficients would start if they ran from ℓ = 0."""
    m = np.arange(lmax + 1)
    return m * (2 * lmax + 1 - m) // 2


def truncate_alm(alm: np.ndarray, lmax: int) -> np.ndarray:
    """The coefficients up to `lmax`, padded with zeros where it is higher than theirs."""
    if lmax == lmax_of(alm):
        return alm.copy()
    if lmax < lmax_of(alm):
        starts = m_starts(lmax_of(alm))[: lmax + 1].tolist()
        return np.concatenate([alm[..., start + m : start + lmax + 1] for m, start in enumerate(starts)], axis=-1)
    padded = np.zeros((*alm.shape[:-1], alm_ell(lmax).size), alm.dtype)
    padded[..., alm_ell(lmax) <= lmax_of(alm)] = alm
    return padded


def white_alm(lmax: int, rng: np.random.Generator, *, shape: tuple[int, ...] = (1,)) -> np.ndarray:
    """Single-precision coefficients of real Gaussian fields with C_ℓ = 1."""
    alm = rng.standard_normal((*shape, 2 * alm_ell(lmax).size), np.float32).view(np.complex64)
    alm[..., : lmax + 1].imag = 0
    alm[..., lmax + 1 :] *= math.sqrt(0.5)
    return alm
