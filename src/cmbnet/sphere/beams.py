"""Beam windows."""

import numpy as np


def gaussian_beam(fwhm_arcmin: float, lmax: int, *, spin: int = 0) -> np.ndarray:
    """B_ℓ from ℓ = 0 of a Gaussian beam (Challinor et al. 2000 for spin 2)."""
    sigma = np.radians(fwhm_arcmin / 60) / np.sqrt(8 * np.log(2))
    ell = np.arange(lmax + 1)
    return np.exp(-0.5 * (ell * (ell + 1) - spin**2) * sigma**2)
