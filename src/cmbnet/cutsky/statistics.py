"""Compress a map to one number per mode, and find exactly how those numbers respond to the sky.

The paper's covariance takes every cell to be round. That is good enough to choose weights, but not to state errors:
real cells are skewed, holes are filled, and the regulariser is no real noise. So each statistic is carried back through
the pipeline to a weight map, whose harmonic transform is its response to every multipole.
"""

import logging
import math

import numpy as np
from scipy import linalg

from cmbnet.cutsky.cells import solve_cells
from cmbnet.cutsky.geometry import move_weights_to_rims
from cmbnet.cutsky.grid import Grid
from cmbnet.cutsky.harmonics import UNKNOWN, from_alm, to_map
from cmbnet.cutsky.settings import Method, Response
from cmbnet.errors import CmbnetError
from cmbnet.resources import require_memory
from cmbnet.sphere.transforms import alm_ell, analysis, filter_alm, synthesis

log = logging.getLogger(__name__)
_BATCH = 32


class Statistics:
    """Linear functions of a map that equal `response` @ modes + noise, whatever its monopole and dipole.

    `noise` is the covariance that the multipoles above ℓ_rec and the map's white noise give them.
    """

    def __init__(
        self, mask: np.ndarray, theory_cl: np.ndarray, method: Method, response: Response, observed: np.ndarray | None
    ) -> None:
        self.grid = grid = Grid(mask, method, response, observed)
        self.theory_cl = fit_theory(theory_cl, grid, method)
        lmax, count = grid.window.size - 1, (method.lmax + 1) ** 2
        needed = 8 * count * (2 * grid.clear.size + lmax**2)
        require_memory(needed, f"Reconstructing up to lmax={method.lmax}", fix="lower lmax or grid_nside")

        weights = _weight_maps(grid, self.theory_cl, method)
        move_weights_to_rims(weights, grid.gaps)
        alm = analysis(weights[:, None], lmax)[:, 0]
        ell = alm_ell(lmax)
        alm *= grid.window[ell] * grid.clear.size / (4 * math.pi)
        low = from_alm(alm, method.lmax, lmin=0)
        # A coefficient with m > 0 stands for -m too.
        alm *= np.sqrt(self.theory_cl[ell] * (ell > method.lmax) * np.where(np.arange(ell.size) > lmax, 2, 1))
        noise = alm.view(float) @ alm.view(float).T
        if response.noise_uk_arcmin:
            noise += (weights * grid.noise_uk2) @ weights.T

        blind = blind_to_dipole(low)
        self.response, self.noise = blind @ low[:, UNKNOWN:], blind @ noise @ blind.T
        self._blind, self._weights = blind, weights

    def measure(self, maps: np.ndarray, *, template: bool = False) -> np.ndarray:
        """The statistics (..., statistic) of maps (..., pixel)."""
        maps, to_bins = np.asarray(maps), self.grid.bin_template if template else self.grid.bin
        rows = maps.reshape(-1, maps.shape[-1])
        measured = np.empty((len(rows), len(self._weights)))
        for start in range(0, len(rows), _BATCH):
            binned = np.array([to_bins(row) for row in rows[start : start + _BATCH]])
            measured[start : start + _BATCH] = binned @ self._weights.T
        return (measured @ self._blind.T).reshape(*maps.shape[:-1], -1)


def blind_to_dipole(response: np.ndarray) -> np.ndarray:
    """The orthonormal combinations of statistics that respond to no monopole or dipole: this marginalises them."""
    return linalg.qr(response[:, :UNKNOWN])[0][:, UNKNOWN:].T


def fit_theory(theory_cl: np.ndarray, grid: Grid, method: Method) -> np.ndarray:
    """The spectrum, checked, at the length of the grid's window."""
    given = np.asarray(theory_cl, float)
    if given.ndim != 1 or given.size <= method.lmax + 1:
        raise CmbnetError(f"the theory spectrum must be one C_ℓ array from ℓ = 0 to well beyond lmax={method.lmax}")
    if not (np.isfinite(given[2:]).all() and (given[2:] >= 0).all() and (given[2 : method.lmax + 1] > 0).all()):
        raise CmbnetError("the theory spectrum must be finite, never negative, and positive up to lmax: give TT in µK²")
    if grid.window[method.lmax] < 1e-4:
        raise CmbnetError(f"the map's beam erases ℓ = {method.lmax}: check fwhm_arcmin, or lower lmax")
    fitted = np.zeros(grid.window.size)
    fitted[2 : given.size] = given[2 : fitted.size]
    if given.size < fitted.size:
        log.warning("The theory spectrum ends at ℓ = %d: the errors leave out any power above that", given.size - 1)
    return fitted


def _weight_maps(grid: Grid, theory_cl: np.ndarray, method: Method) -> np.ndarray:
    """The statistics as weights on the bins of a map whose gaps are filled."""
    if method.estimator == "full_sky":
        return to_map(np.eye((method.lmax + 1) ** 2) * 4 * math.pi / grid.clear.size, grid.nside, lmin=0)
    cells = solve_cells(grid, theory_cl, method)
    weights = np.ascontiguousarray(cells.weights @ cells.average)
    if method.width_deg:
        # Smoothing is symmetric, so it can act on the weights once and not on every map.
        lmax = min(np.flatnonzero(np.abs(cells.kernel) > 1e-8)[-1], 3 * grid.nside - 1)
        for row in weights:
            row[:] = synthesis(filter_alm(analysis(row[None], lmax), cells.kernel), grid.nside)[0]
    if method.leak_free:
        # A top-hat made of finitely many harmonics rings faintly beyond its rim, into the cut.
        weights[:, ~grid.clear] = 0
    return weights
