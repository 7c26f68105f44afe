"""From a measurement to r: its estimate, error, likelihood and limit, and whether the model fits."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import linalg
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import PchipInterpolator

from cmbnet.tensors.fitting import Likelihood
from cmbnet.tensors.measurement import LENSING, RESIDUALS, Measurement, R

_START = np.array([0, 1, 0.1, 0.1, 0])
_ROUNDS = 3
_FARTHEST = 16.0  # in -2 ln L, where the profile ends
_MOST_POINTS = 60
_GROUPS = (12, 40, 100, 180)  # the modes are tested in runs that end here


@dataclass(frozen=True, eq=False)
class Fit:
    """The likeliest parameters `theta`, in which no power is negative."""

    likelihood: Likelihood
    theta: np.ndarray
    unbounded: np.ndarray
    """The same with all free to be negative, so that their means over skies are the true ones."""
    sigma: np.ndarray
    """Each parameter's error with the others marginalised, from the likelihood's expected curvature."""

    @classmethod
    def of(cls, likelihood: Likelihood, start: np.ndarray) -> Self:
        """Below r = 0 the exact likelihood of a few modes is singular, so it is continued there as a Gaussian."""
        theta = likelihood.maximum(start)[0]
        score, fisher = likelihood.score_and_fisher(theta)
        scale = np.outer(*2 * [np.sqrt(fisher.diagonal())])
        covariance = np.linalg.inv(fisher / scale + 1e-9 * np.eye(theta.size)) / scale
        return cls(likelihood, theta, theta + covariance @ score, np.sqrt(covariance.diagonal()))

    @property
    def r(self) -> float:
        return float(self.unbounded[R])

    @property
    def r_sigma(self) -> float:
        return float(self.sigma[R])

    def without_residual(self) -> float:
        """The r of a fit that has no foreground residual."""
        held = self.likelihood.prior_precision.copy()
        held[RESIDUALS] = 1e12
        mean = np.where(np.arange(held.size) == LENSING, 1.0, 0)
        return self.of(replace(self.likelihood, prior_mean=mean, prior_precision=held), mean).r

    def profile(self) -> tuple[np.ndarray, np.ndarray]:
        """Values of r ≥ 0 around the peak, and at each the least -2 ln L, less the peak's."""
        least = self.likelihood.deviance(self.theta)
        points = {float(self.theta[R]): 0.0}
        for sign in (1, -1):
            theta, step, rise = self.theta, sign * self.r_sigma / 3, 0.0
            while rise < _FARTHEST and (sign > 0 or theta[R] > 0) and len(points) < _MOST_POINTS:
                start = (theta + step * (np.arange(theta.size) == R)).clip(0)
                theta, deviance = self.likelihood.maximum(start, first_fixed=True)
                step *= 1.5 if deviance - least - rise < 1.5 else 1
                points[float(theta[R])] = rise = deviance - least
        r, rises = np.array(sorted(points.items())).T
        return r, rises

    def chi2(self) -> tuple[float, int]:
        """The misfit of the bandpowers, of lensing's prior and of runs of modes; and its degrees of freedom."""
        model, theta = self.likelihood, self.theta
        misfit = model.bandpowers - theta @ model.templates
        chi2 = misfit @ model.precision @ misfit + model.prior_precision[LENSING] * (theta[LENSING] - 1) ** 2
        # Small scales first, so that each run is what is new in it.
        root = linalg.cholesky(model.covariance(theta)[::-1, ::-1], lower=True)
        white = linalg.solve_triangular(root, model.modes[::-1, 0], lower=True)[::-1]
        runs = [run for run in np.split(white, _GROUPS) if run.size]
        for run in runs:  # Wilson and Hilferty's cube root makes a χ² normal
            spread = 2 / (9 * run.size)
            chi2 += (np.cbrt(np.mean(run**2)) - 1 + spread) ** 2 / spread
        fitted = np.delete((theta > 0) * (1 - model.prior_precision * self.sigma**2), LENSING).sum()
        return float(chi2), max(misfit.size + len(runs) - round(fitted), 1)


def fit(measurement: Measurement, lensing_sigma: float) -> Fit:
    """The maximum of the likelihood, with the bandpowers' errors taken from the sky that it finds."""
    likelihood, theta = measurement.likelihood(lensing_sigma), _START
    for _ in range(_ROUNDS):
        theta = measurement.weighted_for(likelihood, theta).maximum(theta)[0]
    return Fit.of(measurement.weighted_for(likelihood, theta), theta)


def upper_limit(r: np.ndarray, deviance: np.ndarray, share: float = 0.95) -> float:
    """The r below which this `share` of a `profile`'s likelihood lies."""
    fine = np.linspace(r[0], r[-1], 2000)
    rise = PchipInterpolator(r, deviance)(fine)
    total = cumulative_trapezoid(np.exp((rise.min() - rise) / 2), fine, initial=0)
    return float(np.interp(share * total[-1], total, fine))
