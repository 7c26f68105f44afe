"""A seven-band sky made with healpy and closed forms alone, whose every component is known."""

from functools import cache

import healpy as hp
import numpy as np
from stand_ins import flat_cl, random_alm

from cmbnet.instrument.files import load_instrument

NSIDE, LMAX, TARGET = 32, 70, 150
GHZ, FWHM = np.array([5, 44, 100, 143, 217, 353, 545]), (200, 180, 160, 150, 130, 120, 120)
DEPTH = np.array([300, 150, 60, 30, 50, 150, 900])
DESCRIBED = {
    "name": "seven",
    "target_fwhm_arcmin": TARGET,
    "bands": [
        {"ghz": ghz, "fwhm_arcmin": fwhm, "depth_uk_arcmin": depth}
        | ({"pol_depth_uk_arcmin": depth / 5} if ghz < 400 else {})
        for ghz, fwhm, depth in zip(GHZ.tolist(), FWHM, DEPTH.tolist(), strict=True)
    ],
}
INSTRUMENT = load_instrument(DESCRIBED)
_X = 0.0479924 * GHZ / 2.7255
_CMB_PER_RJ = np.expm1(_X) ** 2 / (_X**2 * np.exp(_X))
SPECTRA = {
    "cmb": np.ones(GHZ.size),
    "y": 2.7255e6 * (_X / np.tanh(_X / 2) - 4),
    "dust": (GHZ / 353) ** 2.55 * np.expm1(0.0479924 * 353 / 19.6) / np.expm1(0.0479924 * GHZ / 19.6) * _CMB_PER_RJ,
    "synchrotron": (GHZ / 30) ** -3.05 * _CMB_PER_RJ,
}
TE_CORRELATION, EE_DL = 0.6, 10.0


@cache
def alm(name):
    """T, E and B."""
    rng = np.random.default_rng(list(SPECTRA).index(name))
    t, e, b = (random_alm(flat_cl(LMAX, 1.0), rng) for _ in range(3))
    if name == "cmb":
        return np.array([1000**0.5 * t, EE_DL**0.5 * (TE_CORRELATION * t + (1 - TE_CORRELATION**2) ** 0.5 * e), b])
    amplitude = {"y": 1e-6, "dust": 10, "synchrotron": 10}[name]
    return amplitude * np.array([t, e / 10 * (name != "y"), b / 10 * (name != "y")])


def at_beam(coefficients, fwhm_arcmin=TARGET, nside=NSIDE):
    return np.array(hp.alm2map(coefficients.copy(), nside, fwhm=np.radians(fwhm_arcmin / 60)), np.float32)


@cache
def alone(name):
    """(band, IQU, pixel)."""
    return np.array([at_beam(alm(name) * factor, fwhm) for factor, fwhm in zip(SPECTRA[name], FWHM, strict=True)])


def noise(seed=0):
    sigma = np.outer(DEPTH, [1, 0.2, 0.2]) / hp.nside2resol(NSIDE, arcmin=True)
    return np.float32(sigma[..., None] * np.random.default_rng([9, seed]).standard_normal(alone("cmb").shape))


def sky(seed=0):
    return sum(map(alone, SPECTRA)) + noise(seed)


def write_bands(folder, maps, prefix="band"):
    folder.mkdir(parents=True, exist_ok=True)
    for ghz, band in zip(GHZ, maps, strict=True):
        hp.write_map(
            folder / f"{prefix}_{ghz:03}.fits", band if ghz < 400 else band[0], column_units="uK_CMB", dtype=np.float32
        )
    return f"{folder}/{prefix}_*.fits"
