"""Compress a map to one number per mode, and find exactly how those numbers respond to the sky.

The paper's covariance takes every cell to be round. That is good enough to choose weights, but not to state errors:
real cells are skewed, holes are filled, and the regulariser is no real noise. So each statistic is carried back through
the pipeline to a weight map, whose harmonic transform is its response to every multipole.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from cmbnet.cutsky.cells import choose_cells, solve_cells
from cmbnet.cutsky.geometry import move_weights_to_rims
from cmbnet.cutsky.grid import Grid
from cmbnet.cutsky.harmonics import UNKNOWN, from_alm, to_map
from cmbnet.cutsky.settings import Method
from cmbnet.cutsky.theory import theory_for
from cmbnet.resources import require_memory
from cmbnet.sphere.arrays import as_maps
from cmbnet.sphere.transforms import alm_ell, analysis, filter_alm, synthesis

_BATCH = 32


class Statistics:
    """Linear functions of a map that equal `response` @ modes + noise, whatever its monopole and dipole.

    `noise` is the covariance that the multipoles above ℓ_rec and the map's white noise give them.
    """

    def __init__(self, grid: Grid, theory_cl: ArrayLike, method: Method) -> None:
        self.grid, self.theory_cl = grid, theory_for(theory_cl, grid.window, method.lmax)
        require_room(memory_needed(grid, method).peak, method)
        lmax = grid.window.size - 1

        weights = _weight_maps(grid, self.theory_cl, method)
        move_weights_to_rims(weights, grid.gaps)
        alm = analysis(weights[:, None], lmax)[:, 0]
        ell = alm_ell(lmax)
        alm *= grid.window[ell] * grid.clear.size / (4 * math.pi)
        low = from_alm(alm, method.lmax, lmin=0)
        # A coefficient with m > 0 stands for -m too.
        alm *= np.sqrt(self.theory_cl[ell] * (ell > method.lmax) * np.where(np.arange(ell.size) > lmax, 2, 1))
        noise = alm.view(float) @ alm.view(float).T
        if grid.noise_uk2.any():
            for start in range(0, len(weights), _BATCH):
                noise[start : start + _BATCH] += (weights[start : start + _BATCH] * grid.noise_uk2) @ weights.T

        blind = blind_to_dipole(low)
        self.response, self.noise = blind @ low[:, UNKNOWN:], blind @ noise @ blind.T
        self._blind, self._weights = blind, weights

    def measure(self, maps: ArrayLike, *, template: bool = False) -> np.ndarray:
        """The statistics (..., statistic) of maps (..., pixel), or of residual templates, which may hold anything."""
        maps = maps if isinstance(maps, np.ndarray) else as_maps(maps)
        rows = maps.reshape(-1, maps.shape[-1])
        measured = np.empty((len(rows), len(self._weights)))
        for start in range(0, len(rows), _BATCH):
            binned = np.array(list(map(self.grid.bin_template if template else self.grid.bin, rows[start:][:_BATCH])))
            for single in () if template else binned:
                self.grid.check_sky(single)
            measured[start : start + _BATCH] = binned @ self._weights.T
        return (measured @ self._blind.T).reshape(*maps.shape[:-1], -1)


def blind_to_dipole(response: np.ndarray) -> np.ndarray:
    """The orthonormal combinations of statistics that respond to no monopole or dipole: this marginalises them."""
    return linalg.qr(response[:, :UNKNOWN])[0][:, UNKNOWN:].T


class Memory(NamedTuple):
    """The bytes that an estimator takes while it is prepared, and afterwards."""

    peak: float
    kept: float


def memory_needed(grid: Grid, method: Method) -> Memory:
    """Counted from the largest arrays, all of 8-byte numbers, which takes no time."""
    modes, bins, coefficients = (method.lmax + 1) ** 2, grid.clear.size, grid.window.size**2
    cells = 0 if method.estimator == "full_sky" else sum(map(len, choose_cells(grid, method).values()))
    kept = modes * (bins + 6 * modes)
    solving_cells = cells * (cells + 4 * modes) + modes**2
    weighting = modes * (bins * (2 if cells else 1) + cells + modes)
    return Memory(8 * max(solving_cells, weighting, kept + modes * (coefficients + 3 * modes)), 8 * kept)


def require_room(n_bytes: float, method: Method, *, fix: str = "lower lmax, nside or grid_nside") -> None:
    """Refuse a reconstruction that needs more memory than there is."""
    require_memory(n_bytes, f"reconstructing up to lmax={method.lmax} with nside={method.nside}", fix=fix)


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
