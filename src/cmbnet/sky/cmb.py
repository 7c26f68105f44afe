"""The lensed CMB: its cosmology, its spectra without a CAMB run, and Gaussian realisations."""

import itertools
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cmbnet.sky.fields import nested_white_alm, truncated_normal
from cmbnet.sphere.transforms import filter_alm


class Cosmology(NamedTuple):
    """Flat ΛCDM, under CAMB's names."""

    H0: float
    ombh2: float
    omch2: float
    As: float
    ns: float
    tau: float


# Planck 2015, as Wang et al. 2022 draw it. The cut keeps τ above 0.02, where reionization is at z = 4.
FIDUCIAL = Cosmology(67.31, 0.02222, 0.1197, 2.1955e-9, 0.9655, 0.078)
SIGMA = Cosmology(0.96, 0.00023, 0.0022, 0.0791e-9, 0.0062, 0.019)
CUT_SIGMAS = 3.0
TAU_RANGE = (FIDUCIAL.tau - CUT_SIGMAS * SIGMA.tau, FIDUCIAL.tau + CUT_SIGMAS * SIGMA.tau)

TABLE = Path(__file__).with_name("cmb_table.npy")
TABLE_LMAX = 3 * 8192 - 1  # the band limit of the finest maps
_ACOUSTIC_SCALE_POWERS = (0.194, -0.055, 0.121)  # ∂ ln θ* / ∂ ln (H0, ωb, ωc)


def draw_cosmology(rng: np.random.Generator) -> Cosmology:
    """Independent Gaussians, cut at 3σ."""
    return Cosmology(*map(float, np.add(FIDUCIAL, truncated_normal(rng, 6, cut=CUT_SIGMAS) * SIGMA)))


def spectra(cosmology: Cosmology, lmax: int) -> np.ndarray:
    """(4, lmax + 1): lensed TT, EE, BB and TE in µK²."""
    from scipy.interpolate import CubicSpline

    if np.any(np.abs(np.subtract(cosmology, FIDUCIAL) / SIGMA) > 1.001 * CUT_SIGMAS):
        raise ValueError(f"{cosmology} is more than {CUT_SIGMAS:g}σ from the fiducial one, where the table ends")
    if lmax > TABLE_LMAX:
        raise ValueError(f"the CMB spectra end at ℓ = {TABLE_LMAX}, below {lmax}")
    spline = CubicSpline(knots(), np.einsum("t,tsk->sk", terms(cosmology), _table()), axis=1)
    smooth = spline(aligned_ell(np.arange(2, lmax + 1), cosmology))
    tt, ee, bb = np.exp(smooth[:3])
    return np.pad([tt, ee, bb, smooth[3] * np.sqrt(tt * ee)], ((0, 0), (2, 0)))[:, : lmax + 1]


def fiducial_spectra(lmax: int) -> np.ndarray:
    """(4, lmax + 1): lensed TT, EE, BB and TE in µK² at the centre of the prior."""
    return spectra(FIDUCIAL, lmax)


def realisation(cl: np.ndarray, rng: np.random.Generator, *, spin: int = 0) -> np.ndarray:
    """(1, alm) T or (2, alm) E and B. Generators in the same state give one sky, whatever the spin and lmax."""
    tt, ee, bb, te = cl
    t, e, b = rng.spawn(3)
    lmax = tt.size - 1
    white = nested_white_alm(lmax, t)
    if not spin:
        return filter_alm(white, np.sqrt(tt))[None]
    shared = np.divide(te, np.sqrt(tt), out=np.zeros_like(te), where=tt > 0)
    e_alm = filter_alm(white, shared) + filter_alm(nested_white_alm(lmax, e), np.sqrt(ee - shared**2))
    return np.stack([e_alm, filter_alm(nested_white_alm(lmax, b), np.sqrt(bb))])


def knots() -> np.ndarray:
    """The multipoles that the table holds. They thin out as lensing and damping smooth the spectra."""
    return np.r_[2:60, 60:300:4, 300:1000:10, 1000:3000:20, 3000:6200:40, 6200:8000:100, 8000:25001:500].astype(float)


def aligned_ell(ell: np.ndarray, cosmology: Cosmology) -> np.ndarray:
    """Multipoles stretched to bring the acoustic peaks to their fiducial places, so that a quadratic can fit the rest.

    The reionization bump doesn't move with the peaks, so the stretch fades out at low ℓ.
    """
    stretch = np.dot(_ACOUSTIC_SCALE_POWERS, np.log(np.divide(cosmology[:3], FIDUCIAL[:3])))
    return ell * np.exp(stretch * -np.expm1(-((ell / 100) ** 4)))


def terms(cosmology: Cosmology) -> np.ndarray:
    """A quadratic in the parameters, and many more powers of the one that sets the wiggles of low-ℓ EE."""
    x = np.log(np.divide(cosmology, FIDUCIAL)) / np.divide(SIGMA, FIDUCIAL) / CUT_SIGMAS
    low, high = np.log(np.divide(TAU_RANGE, FIDUCIAL.tau)) + np.array([-0.1, 0.1])
    x[-1] = (2 * np.log(_reionization(cosmology) / _reionization(FIDUCIAL)) - low - high) / (high - low)
    powers = np.polynomial.chebyshev.chebvander(x[-1], 20)[0]
    quadratic = [a * b for a, b in itertools.combinations_with_replacement([1, *x], 2)]
    return np.r_[quadratic, powers[3:], np.outer(x[[0, 1, 2, 4]], powers[2:11]).ravel()]


def _reionization(cosmology: Cosmology) -> float:
    """τ, rescaled so that the horizon at reionization subtends nearly one angle at each value."""
    matter = cosmology.ombh2 + cosmology.omch2
    return cosmology.tau * matter**0.5 / cosmology.ombh2 * (matter / cosmology.H0**2) ** 0.25


@cache
def _table() -> np.ndarray:
    return np.load(TABLE)
