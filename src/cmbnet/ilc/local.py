"""ILC weights that vary over the sky only as much as the data demand.

A local ILC of one window size is wrong somewhere: small windows fit chance correlations with the CMB (the ILC bias),
and large ones miss how the plane's spectrum changes. Here the weights are a Gaussian random walk down a quadtree of
cells, and the estimate is its posterior mean (the two sweeps of Chou, Willsky & Benveniste 1994). Bright cells then
get weights of their own and faint ones inherit their surroundings'. The walk's step is learnt from the maps.
"""

from typing import NamedTuple

import numpy as np

from cmbnet.ilc.harmonic import regress, with_floor
from cmbnet.sphere import grid

FIRST_STEP = 3e-4
"""Where learning starts: the fraction of the faint sky's variance that one step of one weight explains."""
LEARNING_ROUNDS = 5
LEARNING_ROWS = 32
FAINT_STEP = 3e-4
"""A step that faint sky may always take. It wants less noise where the plane, which rules the learning, wants nulls."""
SMOOTHING_ROWS = 0.7
_FLAT = 1e-6


class _Cells(NamedTuple):
    """One level of the tree. A cell's log-likelihood for weights w is pull · w - w · precision · w / 2."""

    precision: np.ndarray
    pull: np.ndarray
    area: np.ndarray
    power: np.ndarray
    """Area times the CMB-free channels' variance, in units of the faint sky's."""

    def pooled(self) -> _Cells:
        return _Cells(*map(grid.pool, self))

    def rotated(self, basis: np.ndarray) -> _Cells:
        # Two large products are ten times as fast as two small ones in each cell.
        half = (self.precision.reshape(-1, len(basis)) @ basis.T).reshape(self.precision.shape)
        precision = (half.swapaxes(-1, -2).reshape(-1, len(basis)) @ basis.T).reshape(half.shape)
        return self._replace(precision=precision, pull=self.pull @ basis.T)


class _Level(NamedTuple):
    cells: _Cells
    step: np.ndarray
    """(row, column, channel): the prior variance of a cell's weights about its parent's."""
    gain: np.ndarray
    """What is left of a cell's likelihood for its parent, once the step is integrated out."""
    passed: _Cells


def local_weights(sums: np.ndarray, area: np.ndarray, modes: float, freedom: float) -> np.ndarray:
    """(channel, row, column): the multiples of the CMB-free channels that best explain the first channel.

    `sums` (row, column, channel, channel) are area-weighted products `with_floor`, `area` is each cell's kept
    fraction of the sphere,
    and the first channel has `modes` independent modes on the whole of it. `freedom` scales the learnt step.
    """
    cells, whiten = _whitened(sums, area, modes)
    _, root, basis = np.linalg.svd(_learn_step(cells))
    levels = _sweep_up(cells.rotated(basis), freedom * root**2, FAINT_STEP)
    top = levels[-1].passed
    weights = np.broadcast_to(_pooled_estimate(top)[0], top.pull.shape)
    for level, step, _, _ in reversed(levels):
        # Interpolation and smoothing, instead of the tree's own blocks, keep the weights continuous.
        weights = np.moveaxis(grid.refine(np.moveaxis(weights, -1, 0), len(step)), 0, -1)
        pull = grid.smooth(level.pull - _times(level.precision, weights), SMOOTHING_ROWS)
        precision = grid.smooth(level.precision, SMOOTHING_ROWS) + np.eye(len(basis)) / step[..., None]
        weights = weights + np.linalg.solve(precision, pull[..., None])[..., 0]
    return np.ascontiguousarray(np.moveaxis(weights @ basis @ whiten, -1, 0), np.float32)


def _times(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    return np.einsum("...ij,...j->...i", matrix, vector)


def _whitened(sums: np.ndarray, area: np.ndarray, modes: float) -> tuple[_Cells, np.ndarray]:
    """The cells' likelihoods for channels that are uncorrelated and as strong as the residual on the faint sky."""
    free = sums[..., 1:, 1:]
    faint = sums.sum(axis=(0, 1)) / area.sum()
    for _ in range(4):
        power = np.tensordot(free, np.linalg.inv(faint[1:, 1:])) / free.shape[-1]
        weight = 2 * area / (2 * area + np.abs(power) + 1e-30)
        faint = with_floor(np.tensordot(weight, sums) / np.sum(weight * area))
    residual = max(faint[0, 0] - faint[0, 1:] @ regress(faint), 1e-6 * faint[0, 0])
    whiten = np.linalg.inv(np.linalg.cholesky(faint[1:, 1:])) * np.sqrt(residual)
    cells = _Cells(free * (modes / residual), sums[..., 1:, 0] * (modes / residual), area, np.abs(power) * (area > 0))
    return cells.rotated(whiten), whiten


def _sweep_up(cells: _Cells, step: np.ndarray | float, faint_step: float) -> list[_Level]:
    """The levels from finest to coarsest. Steps grow with a cell's brightness, as the plane is the more varied."""
    levels, identity = [], np.eye(cells.pull.shape[-1])
    while True:
        brightness = 1 + (cells.power / (cells.area + 1e-30))[..., None]
        local = step * np.sqrt(brightness) + faint_step / brightness
        gain = np.linalg.inv(identity + cells.precision * local[..., None, :])
        passed = cells._replace(precision=gain @ cells.precision, pull=_times(gain, cells.pull))
        levels.append(_Level(cells, local, gain, passed))
        if len(local) % 2 or len(local) <= 4:
            return levels
        cells = passed.pooled()


def _pooled_estimate(cells: _Cells) -> tuple[np.ndarray, np.ndarray]:
    """The weights that all cells share, and their covariance."""
    covariance = np.linalg.inv(cells.precision.sum(axis=(0, 1)) + _FLAT * np.eye(cells.pull.shape[-1]))
    return covariance @ cells.pull.sum(axis=(0, 1)), covariance


def _learn_step(cells: _Cells) -> np.ndarray:
    """R, where RᵀR is the step's covariance, by MacKay's (1992) fixed point for the marginal likelihood."""
    while len(cells.area) > LEARNING_ROWS and len(cells.area) % 2 == 0:
        cells = cells.pooled()
    identity = np.eye(cells.pull.shape[-1])
    root = np.sqrt(FIRST_STEP) * identity
    for _ in range(LEARNING_ROUNDS):
        levels = _sweep_up(cells.rotated(root), 1.0, 0.0)
        weights, covariance = _pooled_estimate(levels[-1].passed)
        seen, expected = identity, identity
        for _, step, gain, passed in reversed(levels):
            if weights.ndim > 1:
                weights, covariance = (array.repeat(2, axis=0).repeat(2, axis=1) for array in (weights, covariance))
            score = passed.pull - _times(passed.precision, weights)
            scatter = passed.precision - passed.precision @ covariance @ passed.precision
            seen = seen + np.tensordot(step * score, score, axes=((0, 1), (0, 1)))
            expected = expected + np.tensordot(step[..., 0], scatter)
            weights, covariance = weights + step * score, step[..., None] * gain + gain @ covariance @ gain
        scale = _power(expected, -0.5)
        root = _power(scale @ seen @ scale, 0.5) @ root
    return root


def _power(symmetric: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(symmetric)
    return vectors * np.maximum(values, 1e-6) ** exponent @ vectors.T
