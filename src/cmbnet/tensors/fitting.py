"""A Gaussian likelihood in which power is linear in the parameters: exact for single modes, and for bandpowers."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.optimize import lsq_linear

_STEPS, _HALVINGS, _CONVERGED = 40, 12, 1e-3


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The `modes` have the covariance `fixed` + θ · `parts`, and the `bandpowers` the mean θ · `templates`."""

    modes: np.ndarray
    """(mode, 1)."""
    fixed: np.ndarray
    parts: np.ndarray
    """(parameter, mode, mode)."""
    bandpowers: np.ndarray
    templates: np.ndarray
    """(parameter, bandpower)."""
    precision: np.ndarray
    """Of the bandpowers."""
    prior_mean: np.ndarray
    prior_precision: np.ndarray
    """(parameter,): independent Gaussians, or zero for flat priors."""

    def covariance(self, theta: np.ndarray) -> np.ndarray:
        return self.fixed + np.tensordot(theta, self.parts, 1)

    def deviance(self, theta: np.ndarray) -> float:
        """-2 ln L, priors included; infinite where a variance would be negative."""
        try:
            root = linalg.cholesky(self.covariance(theta), lower=True, check_finite=False)
        except linalg.LinAlgError:
            return np.inf
        exact = (
            np.square(linalg.solve_triangular(root, self.modes, lower=True)).sum() + 2 * np.log(root.diagonal()).sum()
        )
        misfit = self.bandpowers - theta @ self.templates
        return float(exact + misfit @ self.precision @ misfit + self.prior_precision @ (theta - self.prior_mean) ** 2)

    def score_and_fisher(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The gradient of ln L, and its expected curvature."""
        inverse = linalg.inv(self.covariance(theta), assume_a="pos")
        filtered, products = inverse @ self.modes, inverse @ self.parts
        weighted = self.templates @ self.precision
        score = np.tensordot(self.parts, filtered @ filtered.T - inverse) / 2
        score += weighted @ (self.bandpowers - theta @ self.templates) - self.prior_precision * (
            theta - self.prior_mean
        )
        fisher = np.tensordot(products, products, ((1, 2), (2, 1))) / 2 + weighted @ self.templates.T
        return score, fisher + np.diag(self.prior_precision)

    def maximum(self, start: np.ndarray, *, first_fixed: bool = False) -> tuple[np.ndarray, float]:
        """The likeliest parameters and their `deviance`, by Fisher scoring with none negative."""
        theta, deviance, free = start, self.deviance(start), slice(int(first_fixed), None)
        for _ in range(_STEPS if np.isfinite(deviance) else 0):
            score, fisher = self.score_and_fisher(theta)
            step = np.zeros_like(theta)
            step[free] = _bounded_step(score[free], fisher[free, free], -theta[free])
            if step @ score < _CONVERGED:
                break
            for _ in range(_HALVINGS):
                if (trial := self.deviance(theta + step)) < deviance:
                    break
                step /= 2
            else:
                break
            theta, deviance = (theta + step).clip(0), trial
        return theta, deviance


def _bounded_step(score: np.ndarray, fisher: np.ndarray, lowest: np.ndarray) -> np.ndarray:
    """The maximum of score · x - x · fisher · x / 2 for x ≥ `lowest`."""
    scale = np.sqrt(fisher.diagonal()) + 1e-150
    root = linalg.cholesky(fisher / np.outer(scale, scale) + 1e-9 * np.eye(scale.size))
    target = linalg.solve_triangular(root, score / scale, trans="T")
    return lsq_linear(root, target, (lowest * scale, np.inf), method="bvls").x / scale
