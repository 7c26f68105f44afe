"""Bringing coarse templates to a finer resolution, smoothly and with the small scales that they lack."""

import numpy as np

from cmbnet.rng import generator
from cmbnet.sky import fields
from cmbnet.sphere.transforms import analysis, filter_alm, nside_of, synthesis

# The variance of ln(brightness) per ln ℓ at ℓ = 100, and the slope of its C_ℓ, which the added small scales continue.
ROUGHNESS = {"dust": 0.03, "spinning dust": 0.03, "synchrotron": 0.004, "free-free": 0.04}
SLOPE = -2.6
# The added polarization: its variance per ln ℓ at ℓ = 100, as a share of Q² + U², and how E and B divide it.
POLARIZATION_ROUGHNESS = {"dust": 0.026, "spinning dust": 0.026, "synchrotron": 0.018}
EE_BB_SHARES = np.array([[0.75], [0.25]])


def interpolate(values: np.ndarray, nside: int) -> np.ndarray:
    """(stokes, pixel) at a finer Nside. Bright peaks are compressed first, so that they don't ring."""
    size = np.linalg.norm(values.astype(float), axis=0)
    if not size.any():
        return np.zeros((len(values), 12 * nside**2), np.float32)
    knee = float(np.median(size[size > 0]))
    compressed = values * np.divide(np.arcsinh(size / knee), size, out=np.zeros_like(size), where=size > 0)
    coarse = nside_of(values)
    alm = analysis(compressed.astype(np.float32), 3 * coarse - 1, iterations=3)
    fine = synthesis(filter_alm(alm, _taper(coarse, 3 * coarse - 1)), nside)
    size = np.maximum(np.linalg.norm(fine, axis=0), 1e-20)
    fine *= knee * np.sinh(size) / size
    return np.maximum(fine, 0) if values.min() >= 0 else fine


def with_small_scales(amplitude: np.ndarray, nside: int, name: str) -> np.ndarray:
    """An interpolated amplitude, times a log-normal field of mean 1 on the scales that the template lacks.

    Q and U also get small-scale turbulence. The fields are part of the template: they are the same in every sky.
    """
    fine = interpolate(amplitude, nside)
    if name not in ROUGHNESS:
        return fine
    lmax, stream = 3 * nside - 1, name.removeprefix("spinning ")
    cl = fields.power_law(lmax, slope=SLOPE, pivot=100) * (1 - _taper(nside_of(amplitude), lmax) ** 2)
    if len(fine) == 2:
        turbulence = POLARIZATION_ROUGHNESS.get(name, 0) * EE_BB_SHARES * cl
        rng = generator(0, f"small scales/{stream}/polarization")
        fine += np.linalg.norm(fine, axis=0) * fields.gaussian_field(turbulence, nside, rng)
    contrast = fields.gaussian_field(ROUGHNESS[name] * cl, nside, generator(0, f"small scales/{stream}"))
    return fine * np.exp(contrast - fields.variance(ROUGHNESS[name] * cl) / 2)


def _taper(coarse: int, lmax: int) -> np.ndarray:
    """1 up to twice the template's Nside, and 0 from three times it, where its pixels alias."""
    return np.cos(np.pi / 2 * np.clip(np.arange(lmax + 1) / coarse - 2, 0, 1)) ** 2
