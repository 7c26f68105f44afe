"""The working pixels of the ML and Wiener estimators, and their weights (Feeney, Peiris & Pontzen 2011, Eqs. 1-3).

On large scales the CMB is nearly a Markov field: almost all that the clear sky says about the cut, it says along the
cut's edge. So the cells are HEALPix pixels that may shrink towards the edge, and stay large elsewhere.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import linalg, sparse

from cmbnet.cutsky.geometry import extend_mask, parents
from cmbnet.cutsky.grid import Grid
from cmbnet.cutsky.harmonics import mode_numbers, to_map, tophat_window
from cmbnet.cutsky.settings import Method
from cmbnet.errors import CmbnetError
from cmbnet.sphere.beams import gaussian_beam
from cmbnet.sphere.ordering import pixel_vectors
from cmbnet.sphere.transforms import nside_of
from cmbnet.units import pixel_arcmin

_ANGLES = 8192


@dataclass(frozen=True)
class Cells:
    """`average` (cell, bin) takes a smoothed map to the cells, and `weights` (statistic, cell) those to statistics.

    Under the paper's isotropic covariance C, the statistics are `response` times the modes from ℓ = 0, plus unit white
    noise: responseᵀ response = Yᵀ C⁻¹ Y.
    """

    kernel: np.ndarray
    average: sparse.csr_array
    weights: np.ndarray
    response: np.ndarray


def choose_cells(grid: Grid, method: Method) -> dict[int, np.ndarray]:
    """The pixels that serve as cells, by Nside."""
    if method.leak_free:
        return _tile(extend_mask(grid.clear, method.width_deg / 2), method.nside, method.finest_nside)
    parent = parents(grid.nside, method.nside)
    return {method.nside: np.flatnonzero(np.bincount(parent, grid.clear) > np.bincount(parent) / 2)}


def solve_cells(grid: Grid, theory_cl: np.ndarray, method: Method) -> Cells:
    """Choose the cells and their inverse-variance weights. `theory_cl` has the length of the grid's window."""
    lmax = grid.window.size - 1
    kernel = tophat_window(method.width_deg, lmax) if method.leak_free else gaussian_beam(60 * method.width_deg, lmax)
    levels = choose_cells(grid, method)
    ell, _ = mode_numbers(method.lmax, lmin=0)
    count = sum(pixels.size for pixels in levels.values())
    if count < ell.size:
        raise CmbnetError(
            f"{method.label}: the extended cut leaves {count} cells for {ell.size} modes: "
            "use a smaller cut or kernel_deg, a lower lmax or a higher nside"
        )

    average = sparse.vstack([_averaging(grid.nside, nside)[pixels] for nside, pixels in levels.items()], format="csr")
    window = grid.window * kernel
    harmonics = np.stack([average @ to_map(unit, grid.nside, lmin=0) for unit in np.diag(window[ell])], axis=1)
    covariance = _covariance(levels, np.where(np.arange(lmax + 1) > method.lmax, theory_cl * window**2, 0), grid.nside)
    covariance[np.diag_indices(count)] += method.regularizer_uk2 + average.power(2) @ grid.noise_uk2
    try:
        root = linalg.cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
    except linalg.LinAlgError:
        raise CmbnetError(f"{method.label}: the cells' covariance is singular: raise regularizer_uk2") from None
    # An orthonormal basis stays well conditioned even where the cut hides some modes entirely.
    basis, response = linalg.qr(linalg.solve_triangular(root, harmonics, lower=True), mode="economic")
    return Cells(kernel, average, linalg.solve_triangular(root, basis, lower=True, trans="T").T, response)


def _tile(clear: np.ndarray, coarsest: int, finest: int) -> dict[int, np.ndarray]:
    """The largest pixels that lie wholly in the clear sky, by Nside."""
    grid_nside = nside_of(clear)
    finest, free, levels = min(finest, grid_nside), clear.copy(), {}
    nside = coarsest
    while nside <= finest:
        parent = parents(grid_nside, nside)
        whole = np.bincount(parent, ~free) == 0
        levels[nside] = np.flatnonzero(whole)
        free &= ~whole[parent]
        nside *= 2
    return levels


def _averaging(fine: int, coarse: int) -> sparse.csr_array:
    parent = parents(fine, coarse)
    return sparse.csr_array((np.full(parent.size, (coarse / fine) ** 2), (parent, np.arange(parent.size))))


def _round_pixel(nside: int, lmax: int) -> np.ndarray:
    """The window of a disc with a pixel's area."""
    return tophat_window(2 * pixel_arcmin(nside) / 60 / math.sqrt(math.pi), lmax)


def _covariance(levels: dict[int, np.ndarray], cl: np.ndarray, grid_nside: int) -> np.ndarray:
    """The upper triangle of Σ (2ℓ+1)/4π C_ℓ w_ℓ w'_ℓ P_ℓ(cos θ), interpolated in θ for each pair of cell sizes."""
    lmax = cl.size - 1
    legendre = legvander(np.cos(np.arange(_ANGLES + 2) * math.pi / _ANGLES), lmax)
    power = (2 * np.arange(lmax + 1) + 1) / (4 * math.pi) * cl
    windows = np.array([_round_pixel(nside, lmax) for nside in levels]) / _round_pixel(grid_nside, lmax)
    level = np.repeat(np.arange(len(levels)), [pixels.size for pixels in levels.values()])
    centres = np.concatenate([pixel_vectors(nside, pixels) for nside, pixels in levels.items()])
    tables = ((windows[:, None] * windows * power) @ legendre.T).ravel()
    slopes = np.diff(tables)
    covariance = np.zeros((level.size, level.size))
    for start in range(0, level.size, 32):
        rows, columns = slice(start, start + 32), slice(start, None)
        position = np.arccos(np.clip(centres[rows] @ centres[columns].T, -1, 1)) * (_ANGLES / math.pi)
        position += (level[rows, None] * len(levels) + level[columns]) * len(legendre)
        below = position.astype(int)
        covariance[rows, columns] = tables[below] + (position - below) * slopes[below]
    return covariance
