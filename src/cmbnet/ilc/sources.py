"""Polarized radio sources, found in the CMB-free channels with a matched filter."""

import ducc0
import numpy as np

from cmbnet.sphere.ordering import regrade
from cmbnet.sphere.transforms import analysis, filter_alm, lmax_of, mix_alm, nside_of, synthesis
from cmbnet.units import cmb_per_rj

_INDEX = -2.5  # in Rayleigh-Jeans temperature: blazars, which are most of the bright sources, at millimetre wavelengths
_THRESHOLD_SIGMA = 4.0
_SIDELOBE = 0.3  # a peak below this share of the highest may be that one's sidelobe, so it waits for a later pass
_PASSES = 6
_SURROUNDINGS_NSIDE = 16  # a source must stand out of its pixel of this size, as the Galaxy's own peaks hardly do


def radio_spectrum(ghz: np.ndarray) -> np.ndarray:
    """A typical source, of 1 µK_CMB at 100 GHz."""
    return (ghz / 100) ** _INDEX * cmb_per_rj(ghz) / cmb_per_rj(100)


def find_sources(free: np.ndarray, seen: np.ndarray, power: np.ndarray, searched: np.ndarray) -> np.ndarray:
    """The (stokes, alm) of points that explain the peaks of the channels `free`, by Högbom's CLEAN.

    `seen` (ℓ, channel) is a unit source, `power` (ℓ, channel, channel) hides it, and `searched` is a boolean map.
    """
    nside, lmax = nside_of(searched), lmax_of(free)
    weights = np.linalg.solve(power, seen[..., None])[..., 0]
    response = (weights * seen).sum(axis=1)
    # This makes a source's peak the value that its pixel needs.
    peak = (2 * np.arange(lmax + 1) + 1) @ response / searched.size + 1e-100
    filtered = mix_alm(free, weights.T / peak)
    points = np.zeros_like(filtered)
    for _ in range(_PASSES):
        left = synthesis(filtered - filter_alm(points, response / peak), nside)
        peaks = _peaks(np.hypot(*left), searched)
        if not peaks.size:
            break
        found = np.zeros_like(left)
        found[:, peaks] = left[:, peaks]
        points += analysis(found, lmax)
    return points


def _peaks(height: np.ndarray, searched: np.ndarray) -> np.ndarray:
    """The pixels of the highest significant maxima of a polarized amplitude, whose noise is Rayleigh's."""
    nside = nside_of(height)
    around = regrade(regrade(height, min(_SURROUNDINGS_NSIDE, max(1, nside // 16))), nside)
    sigma = np.maximum(around, np.median(around[searched])) / np.sqrt(np.pi / 2)
    high = np.flatnonzero(searched & (height > _THRESHOLD_SIGMA * sigma))
    neighbours = ducc0.healpix.Healpix_Base(nside, "RING").neighbors(high)
    beside = height[neighbours].max(axis=1, where=neighbours >= 0, initial=0)  # 24 pixels have only seven
    return high[height[high] >= np.maximum(beside, _SIDELOBE * height[high].max(initial=0))]
