"""Low-ℓ a_ℓm from a cut sky (Feeney, Peiris & Pontzen 2011, arXiv:1107.5466)."""

import copy
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from cmbnet.cutsky.cells import solve_cells
from cmbnet.cutsky.grid import Grid
from cmbnet.cutsky.harmonics import UNKNOWN, mode_numbers, to_alm
from cmbnet.cutsky.settings import Method, Response
from cmbnet.cutsky.statistics import Statistics, blind_to_dipole
from cmbnet.cutsky.theory import theory_for
from cmbnet.errors import CmbnetError

_WILD_CHI2 = 25
"""Per mode. Far beyond another cosmology: only a wrong unit or foregrounds get there."""


class Estimator:
    """An estimator prepared for one mask, which then takes any number of maps.

    `mask` is True or 1 on the pixels to keep, in RING order. `theory_cl` is C_ℓ from ℓ = 0 in µK², with no beam.
    `observed` is False where the maps hold no value: such pixels count as cut, and the estimators that read inside the
    cut fill them from their surroundings. The maps' Nside is `map_nside`, or else that of `observed` or of the mask.

    Results are in µK with the beam, pixel window and kernel removed. `ell` and `m` label the real modes, and
    `covariance` is that of their errors over skies drawn from `theory_cl`.
    """

    def __init__(
        self,
        mask: ArrayLike,
        theory_cl: ArrayLike,
        method: Method | None = None,
        *,
        response: Response | None = None,
        observed: ArrayLike | None = None,
        map_nside: int | None = None,
    ) -> None:
        self.method = method or Method()
        self.ell, self.m = mode_numbers(self.method.lmax)
        grid = Grid(mask, self.method, response or Response(), observed, map_nside)
        self._statistics = Statistics(grid, theory_cl, self.method)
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

    def modes(self, maps: ArrayLike) -> np.ndarray:
        """Real modes (..., mode) from maps (..., pixel). Maps for which the errors can't hold are refused."""
        measured = self._statistics.measure(maps)
        # The other estimators are meant to be tried on maps with foregrounds in the cut.
        if self.method.leak_free and (chi2 := self._chi2(measured).max(initial=0)) > _WILD_CHI2:
            raise CmbnetError(
                f"a map has a χ² of {chi2:.3g} per mode, so its errors would be wrong: "
                "check that it is in µK and the theory is C_ℓ in µK², and that the mask leaves out the foregrounds"
            )
        return measured @ self._gain.T

    def chi2(self, maps: ArrayLike) -> np.ndarray:
        """(...): χ² per mode of maps (..., pixel). It is 1 ± √(2 / modes) if the theory and the response are right."""
        return self._chi2(self._statistics.measure(maps))

    def _chi2(self, measured: np.ndarray) -> np.ndarray:
        return np.mean((measured @ self._whitening) ** 2, axis=-1)

    @cached_property
    def _whitening(self) -> np.ndarray:
        response, prior = self._statistics.response, self._statistics.theory_cl[self.ell]
        root = linalg.cholesky((response * prior) @ response.T + self._statistics.noise)
        return linalg.solve_triangular(root, np.eye(prior.size))

    def alm(self, maps: ArrayLike) -> np.ndarray:
        """The same as complex coefficients in healpy's order, with zero monopole and dipole."""
        return to_alm(self.modes(maps))

    def bias(self, residuals: ArrayLike) -> np.ndarray:
        """The error (..., mode) that foreground residuals (..., pixel) cause. They may have any Nside."""
        return self._statistics.measure(residuals, template=True) @ self._gain.T

    def z(self, residuals: ArrayLike | None = None) -> np.ndarray:
        """Each mode's bias² + variance in µK² (Eq. 6), averaged over the residual maps. Z is the sum."""
        if residuals is None:
            return self.variance
        return self.variance + np.mean(self.bias(residuals).reshape(-1, self.ell.size) ** 2, axis=0)

    def realizations(self, values: ArrayLike, count: int, *, rng: np.random.Generator) -> np.ndarray:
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
    theory_cl = theory_for(theory_cl, grid.window, method.lmax)
    low = solve_cells(grid, theory_cl, method).response
    low = low[:, UNKNOWN:] if known_dipole else blind_to_dipole(low) @ low[:, UNKNOWN:]
    root_prior = np.sqrt(theory_cl[mode_numbers(method.lmax)[0]])
    _, signal_to_noise, axes = linalg.svd(low * root_prior, full_matrices=False)
    power = np.sum((axes * root_prior) ** 2, axis=1)
    return float(power @ signal_to_noise**-2), float(power @ (1 / (1 + signal_to_noise**2)))
