"""Low-ℓ a_ℓm from a cut sky (Feeney, Peiris & Pontzen 2011, arXiv:1107.5466)."""

import copy

import numpy as np
from scipy import linalg

from cmbnet.cutsky.cells import solve_cells
from cmbnet.cutsky.grid import Grid
from cmbnet.cutsky.harmonics import UNKNOWN, mode_numbers, to_alm
from cmbnet.cutsky.settings import Method, Response
from cmbnet.cutsky.statistics import Statistics, blind_to_dipole, fit_theory
from cmbnet.errors import CmbnetError


class Estimator:
    """An estimator prepared for one mask, which then takes any number of maps.

    `mask` is True on the pixels to keep, at the maps' Nside and in RING order. `theory_cl` is C_ℓ from ℓ = 0 in µK²,
    with no beam. `observed` is False where the maps hold no value: such pixels count as cut, and the estimators that
    read inside the cut fill them from their surroundings.

    Results are in µK with the beam, pixel window and kernel removed. `ell` and `m` label the real modes, and
    `covariance` is that of their errors over skies drawn from `theory_cl`.
    """

    def __init__(
        self,
        mask: np.ndarray,
        theory_cl: np.ndarray,
        method: Method | None = None,
        *,
        response: Response | None = None,
        observed: np.ndarray | None = None,
    ) -> None:
        self.method = method or Method()
        self.ell, self.m = mode_numbers(self.method.lmax)
        self._statistics = Statistics(mask, theory_cl, self.method, response or Response(), observed)
        self._gain, self.covariance = self._solve()

    def _solve(self) -> tuple[np.ndarray, np.ndarray]:
        """The matrix that takes statistics to modes, and the covariance of its errors."""
        response, noise = self._statistics.response, self._statistics.noise
        prior = self._statistics.theory_cl[self.ell]
        if self.method.estimator == "tophat_wiener":
            gain = linalg.solve((response * prior) @ response.T + noise, response * prior, assume_a="sym").T
        elif np.linalg.cond(response) < 1e9:
            gain = linalg.inv(response)
        else:
            raise CmbnetError(
                f"{self.method.label}: the cut hides some modes entirely: lower lmax or use estimator=tophat_wiener"
            )
        lost = np.eye(prior.size) - gain @ response
        covariance = (lost * prior) @ lost.T + gain @ noise @ gain.T
        return gain, (covariance + covariance.T) / 2

    def without_prior(self) -> Estimator:
        """The ML estimator that goes with a Wiener one, at no further cost."""
        other = copy.copy(self)
        if self.method.leak_free:
            other.method = self.method.replace(estimator="tophat_ml")
            other._gain, other.covariance = other._solve()
        return other

    @property
    def clear(self) -> np.ndarray:
        """The sky outside the cut, with the source holes closed, at Nside <= `grid_nside`."""
        return self._statistics.grid.clear

    @property
    def variance(self) -> np.ndarray:
        """The error variance of each mode, in µK²."""
        return np.diag(self.covariance)

    def modes(self, maps: np.ndarray) -> np.ndarray:
        """Real modes (..., mode) from maps (..., pixel)."""
        return self._statistics.measure(maps) @ self._gain.T

    def alm(self, maps: np.ndarray) -> np.ndarray:
        """The same as complex coefficients in healpy's order, with zero monopole and dipole."""
        return to_alm(self.modes(maps))

    def bias(self, residuals: np.ndarray) -> np.ndarray:
        """The error (..., mode) that foreground residuals (..., pixel) cause. They may have any Nside."""
        return self._statistics.measure(residuals, template=True) @ self._gain.T

    def z(self, residuals: np.ndarray | None = None) -> np.ndarray:
        """Each mode's bias² + variance in µK² (Eq. 6), averaged over the residual maps. Z is the sum."""
        if residuals is None:
            return self.variance
        return self.variance + np.mean(self.bias(residuals).reshape(-1, self.ell.size) ** 2, axis=0)

    def realizations(self, values: np.ndarray, count: int, *, rng: np.random.Generator) -> np.ndarray:
        """Constrained realisations (count, mode): draws of the true modes, given one map.

        The prior is the theory spectrum for the Wiener estimator, and flat for the others.
        """
        return rng.multivariate_normal(self.modes(values), self.covariance, count, method="eigh")


def nominal_variance(
    mask: np.ndarray,
    theory_cl: np.ndarray,
    method: Method,
    *,
    response: Response | None = None,
    known_dipole: bool = False,
) -> tuple[float, float]:
    """The total ML and Wiener error variances as the paper computes them, tr N and tr (S⁻¹ + N⁻¹)⁻¹.

    This is faster than preparing an `Estimator`, and approximate: it takes cells to be round, source holes to be
    observed and the regulariser to be real noise. `known_dipole` takes the map's monopole and dipole to be zero.
    """
    grid = Grid(mask, method, response or Response(), None)
    theory_cl = fit_theory(theory_cl, grid, method)
    low = solve_cells(grid, theory_cl, method).response
    low = low[:, UNKNOWN:] if known_dipole else blind_to_dipole(low) @ low[:, UNKNOWN:]
    root_prior = np.sqrt(theory_cl[mode_numbers(method.lmax)[0]])
    _, signal_to_noise, axes = linalg.svd(low * root_prior, full_matrices=False)
    power = np.sum((axes * root_prior) ** 2, axis=1)
    return float(power @ signal_to_noise**-2), float(power @ (1 / (1 + signal_to_noise**2)))
