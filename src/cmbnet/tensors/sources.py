"""Polarized sources and other compact residuals, found where they stand out of the cleaned B modes.

A few bright ones can hold a tenth of lensing's power, and their spectra differ too much for any weights to null them.
"""

import numpy as np

from cmbnet.sphere.transforms import analysis, filter_alm, synthesis
from cmbnet.tensors.footprint import LMAX, NSIDE, Footprint
from cmbnet.tensors.modes import SPLIT, roll_off

_THRESHOLD_SIGMA = 5.0  # Gaussian B modes and noise pass it in one sky of ten, with no effect to speak of
_MOST = 60
_INSIDE = 0.2  # of the window
_RAYLEIGH_MEDIAN = np.sqrt(2 * np.log(2))


def compact_residuals(alm: np.ndarray, footprint: Footprint) -> tuple[np.ndarray, int]:
    """The (E or B, alm) of the points that explain the peaks of a sky's B modes, by Högbom's CLEAN, and their count."""
    band = (1 - roll_off(SPLIT, 2 * SPLIT, LMAX)) * roll_off(footprint.lmax - 40, footprint.lmax + 20, LMAX)
    peak = (2 * np.arange(LMAX + 1) + 1) @ (band * footprint.beam) / 2 / footprint.kept.size  # of one pixel's point
    full = footprint.weights / footprint.weights.max()
    searched = footprint.apodized > _INSIDE * full.clip(_INSIDE)
    depth = np.sqrt(footprint.weights / footprint.taper.clip(1e-6)) * searched
    points, found = np.zeros((2, searched.size), np.float32), np.zeros_like(alm)
    for _ in range(_MOST):
        pure = footprint.window.alm(footprint.maps(alm - found), LMAX)
        left = synthesis(filter_alm(pure, np.stack([0 * band, band])), NSIDE) / np.maximum(
            footprint.apodized, full + 1e-6
        )
        height = np.hypot(*left) * depth
        pixel = int(height.argmax())
        if height[pixel] <= _THRESHOLD_SIGMA * np.median(height[searched]) / _RAYLEIGH_MEDIAN:
            break
        points[:, pixel] += left[:, pixel] / peak
        found = analysis(points, LMAX)
    return found, int(points.any(axis=0).sum())
