"""Physical constants, and conversions to µK_CMB."""

import numpy as np
from numpy.typing import ArrayLike

T_CMB_K = 2.7255
H_OVER_K_K_PER_GHZ = 0.04799243073
_MJY_SR_PER_K_RJ_AT_1_GHZ = 0.030723583  # 2 k ν² / c²


def cmb_per_rj(ghz: ArrayLike) -> np.ndarray:
    """Thermodynamic temperature per unit of Rayleigh-Jeans temperature."""
    x = H_OVER_K_K_PER_GHZ * np.asarray(ghz, float) / T_CMB_K
    return np.expm1(x) ** 2 / (x**2 * np.exp(x))


def mjy_sr_per_k_rj(ghz: ArrayLike) -> np.ndarray:
    """Intensity per kelvin of Rayleigh-Jeans temperature."""
    return _MJY_SR_PER_K_RJ_AT_1_GHZ * np.asarray(ghz, float) ** 2


def mjy_sr_per_k_cmb(ghz: ArrayLike) -> np.ndarray:
    """Intensity per kelvin of thermodynamic temperature."""
    return mjy_sr_per_k_rj(ghz) / cmb_per_rj(ghz)


def pixel_arcmin(nside: int) -> float:
    """The square root of a HEALPix pixel's area."""
    return float(np.degrees(np.sqrt(np.pi / 3)) * 60 / nside)
