"""ILC weights that vary over the sky only as much as the data demand.

A local ILC of one window size is wrong somewhere: small windows fit chance correlations with the CMB (the ILC bias),
and large ones miss how the plane's spectrum changes. Here the weights are a Gaussian random walk down a quadtree of
cells, and the estimate is its posterior mean (the two sweeps of Chou, Willsky & Benveniste 1994). Bright cells then
get weights of their own and faint ones inherit their surroundings'. The walk's step is learnt from the maps.
"""

from typing import NamedTuple

import numpy as np

from cmbnet.ilc.harmonic import regress, with_floor
from cmbnet.ilc.matrices import add_diagonal, inverted, product, rotated, solved, times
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
    """One level of the tree. A cell's log-likelihood for weights w is pull · w - w · precision · w / 2.

    The last two axes of every array here are the row and the column.
    """

    precision: np.ndarray
    pull: np.ndarray
    area: np.ndarray
    power: np.ndarray
    """Area times the CMB-free channels' variance, in units of the faint sky's."""

    def pooled(self) -> _Cells:
        return _Cells(*map(grid.halved, self))

    def rotated(self, basis: np.ndarray) -> _Cells:
        return _Cells(rotated(self.precision, basis), _mixed(basis, self.pull), self.area, self.power)


class _Level(NamedTuple):
    cells: _Cells
    step: np.ndarray
    """(channel or 1, row, column): the prior variance of a cell's weights about its parent's."""
    spread: np.ndarray
    """Their covariance, given the cell's data and its parent's weights."""
    passed: _Cells
    """What is left of a cell's likelihood for its parent, once the step is integrated out."""


def local_weights(sums: np.ndarray, area: np.ndarray, modes: float, freedom: float) -> np.ndarray:
    """(channel, row, column): the multiples of the CMB-free channels that best explain the first channel.

    `sums` (row, column, channel, channel) are area-weighted products `with_floor`, and `area` is each cell's kept
    fraction of the sphere. The first channel has `modes` independent modes on the whole of it. `freedom` scales the
    learnt step.
    """
    cells, whiten = _whitened(sums, area, modes)
    _, root, basis = np.linalg.svd(_learn_step(cells))
    levels = _sweep_up(cells.rotated(basis), freedom * root[:, None, None] ** 2, FAINT_STEP)
    top = levels[-1].passed
    weights = np.broadcast_to(_pooled_estimate(top)[0][:, None, None], top.pull.shape)
    for level, step, _, _ in reversed(levels):
        # Interpolation and smoothing, instead of the tree's own blocks, keep the weights continuous.
        weights = grid.refine(weights, len(level.area))
        pull = grid.smooth(level.pull - times(level.precision, weights), SMOOTHING_ROWS)
        weights = weights + solved(add_diagonal(grid.smooth(level.precision, SMOOTHING_ROWS), 1 / step), pull)
    return _mixed((basis @ whiten).T, weights).astype(np.float32)


def _mixed(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrix @ vectors.reshape(len(vectors), -1)).reshape(vectors.shape)


def _whitened(sums: np.ndarray, area: np.ndarray, modes: float) -> tuple[_Cells, np.ndarray]:
    """The cells' likelihoods for channels that are uncorrelated and as strong as the residual on the faint sky."""
    flat, metric = sums.reshape(area.size, -1), np.zeros(sums.shape[2:])
    faint = (np.ones(area.size) @ flat).reshape(metric.shape) / area.sum()
    for _ in range(4):
        metric[1:, 1:] = np.linalg.inv(faint[1:, 1:]) / (len(faint) - 1)
        power = np.abs(flat @ metric.ravel()).reshape(area.shape)
        weight = 2 * area / (2 * area + power + 1e-30)
        faint = with_floor((weight.ravel() @ flat).reshape(metric.shape) / np.vdot(weight, area))
    residual = max(faint[0, 0] - faint[0, 1:] @ regress(faint), 1e-6 * faint[0, 0])
    whiten = np.linalg.inv(np.linalg.cholesky(faint[1:, 1:])) * np.sqrt(residual)
    scaled = np.multiply(sums.transpose(2, 3, 0, 1)[1:], modes / residual, order="C")
    return _Cells(scaled[:, 1:], scaled[:, 0], area, power * (area > 0)).rotated(whiten), whiten


def _sweep_up(cells: _Cells, step: np.ndarray | float, faint_step: float) -> list[_Level]:
    """The levels from finest to coarsest. Steps grow with a cell's brightness, as the plane is the more varied."""
    levels = []
    while True:
        brightness = 1 + (cells.power / (cells.area + 1e-30))[None]
        local = step * np.sqrt(brightness) + faint_step / brightness
        stiffness = 1 / local
        spread = inverted(add_diagonal(cells.precision.copy(), stiffness))
        precision = add_diagonal(spread * (-stiffness[:, None] * stiffness), stiffness)
        passed = _Cells(precision, stiffness * times(spread, cells.pull), cells.area, cells.power)
        levels.append(_Level(cells, local, spread, passed))
        if len(cells.area) % 2 or len(cells.area) <= 4:
            return levels
        cells = passed.pooled()


def _pooled_estimate(cells: _Cells) -> tuple[np.ndarray, np.ndarray]:
    """The weights that all cells share, and their covariance."""
    covariance = np.linalg.inv(cells.precision.sum(axis=(2, 3)) + _FLAT * np.eye(len(cells.pull)))
    return covariance @ cells.pull.sum(axis=(1, 2)), covariance


def _learn_step(cells: _Cells) -> np.ndarray:
    """R, where RᵀR is the step's covariance, by MacKay's (1992) fixed point for the marginal likelihood."""
    while len(cells.area) > LEARNING_ROWS and len(cells.area) % 2 == 0:
        cells = cells.pooled()
    identity = np.eye(count := len(cells.pull))
    root = np.sqrt(FIRST_STEP) * identity
    for _ in range(LEARNING_ROUNDS):
        levels = _sweep_up(cells.rotated(root), 1.0, 0.0)
        weights, covariance = (each[..., None, None] for each in _pooled_estimate(levels[-1].passed))
        seen, expected = identity, identity
        for level, step, spread, passed in reversed(levels):
            score = passed.pull - times(passed.precision, weights)
            seen = seen + (step * score).reshape(count, -1) @ score.reshape(count, -1).T
            held = step * passed.precision  # one less the share of its parent's error that a cell inherits
            carried = product(held, covariance)
            expected = expected + held.sum(axis=(2, 3))
            expected -= carried.reshape(count, -1) @ passed.precision.reshape(count, -1).T
            if level is not levels[0].cells:
                covariance = spread + product(covariance - carried, spread) / step
                weights, covariance = (x.repeat(2, -1).repeat(2, -2) for x in (weights + step * score, covariance))
        scale = _power(expected, -0.5)
        root = _power(scale @ seen @ scale, 0.5) @ root
    return root


def _power(symmetric: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(symmetric)
    return vectors * np.maximum(values, 1e-6) ** exponent @ vectors.T
