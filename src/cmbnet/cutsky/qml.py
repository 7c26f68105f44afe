"""The quadratic maximum-likelihood power spectrum (Tegmark 1997, astro-ph/9611174), from the clear sky alone."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from cmbnet.cutsky.grid import Grid
from cmbnet.cutsky.harmonics import mode_numbers
from cmbnet.cutsky.settings import Method, Response
from cmbnet.cutsky.statistics import Statistics

_MARGIN = 10


def qml_method(method: Method, margin: int = _MARGIN) -> Method:
    """The method whose statistics the spectrum is estimated from."""
    top = min(method.lmax + margin, 2 * method.nside, 64)
    # Cosmic variance dominates, so a finer edge than this would gain nothing.
    grid_nside = max(method.nside, min(method.grid_nside, 64))
    return method.replace(
        estimator="tophat_wiener", setting="fine", kernel_deg=0, edge_nside=None, lmax=top, grid_nside=grid_nside
    )


class QmlSpectrum:
    """An estimator of C_ℓ for `ell` = 2 to `lmax`, prepared for one mask. The arguments are `Estimator`'s.

    `theory_cl` sets the weights and `covariance`, which includes cosmic variance. The cut mixes neighbouring
    multipoles, so `margin` more are fitted and then dropped: the result doesn't rely on the theory being right there.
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
        margin: int = _MARGIN,
    ) -> None:
        method = method or Method()
        wide = qml_method(method, margin)
        top, grid = wide.lmax, Grid(mask, wide, response or Response(), observed, map_nside)
        self._statistics = statistics = Statistics(grid, theory_cl, wide)
        ell, _ = mode_numbers(top)
        total = (statistics.response * statistics.theory_cl[ell]) @ statistics.response.T + statistics.noise
        self._filter = linalg.solve(total, statistics.response, assume_a="sym")
        in_band = (ell[:, None] == np.arange(2, top + 1)).astype(float)
        fisher = in_band.T @ (self._filter.T @ statistics.response) ** 2 @ in_band / 2
        covariance = linalg.inv(fisher)[: method.lmax - 1]
        self._unmix = in_band @ covariance.T / 2
        self._noise_power = np.sum(self._filter * (statistics.noise @ self._filter), axis=0)
        self.ell = np.arange(2, method.lmax + 1)
        self.covariance = covariance[:, : self.ell.size]

    @property
    def sigma(self) -> np.ndarray:
        """The standard error of each C_ℓ in µK², for skies drawn from the theory."""
        return np.sqrt(np.diag(self.covariance))

    def cl(self, maps: ArrayLike) -> np.ndarray:
        """C_ℓ (..., ell) in µK² of maps (..., pixel), with the beam removed. An estimate can be negative."""
        return ((self._statistics.measure(maps) @ self._filter) ** 2 - self._noise_power) @ self._unmix
