"""Quadratic maximum-likelihood bandpowers of E or B (Tegmark & de Oliveira-Costa 2001, astro-ph/0012120)."""

import numpy as np
from scipy import linalg

from cmbnet.tensors.bandpowers import Bandpowers, flat_dl
from cmbnet.tensors.modes import ELL, LMAX, SPLIT, Modes

_EDGES = (4, 6, 9, 14, 20)
_LEAST_MODES = 2.0
_GUARD_END = 40  # one more band, up to here, is fitted and dropped


def qml_edges(b_modes: Modes, lmin: int) -> np.ndarray:
    """Bins from `lmin` to `SPLIT`, merged until each holds a few of the B modes; none if all together don't."""
    below = np.cumsum(np.bincount(ELL + 1, np.square(b_modes.response[:, 1]).sum(axis=0)))
    edges = [lmin]
    for edge in (*_EDGES, SPLIT):
        if below[edge] - below[min(edges[-1], SPLIT)] >= _LEAST_MODES:
            edges.append(edge)
    return np.array([*edges[:-1], SPLIT])


class Qml:
    """An estimator of EE (`field` 0) or BB (1), weighted for modes with the covariances `signal` and `noise`."""

    def __init__(self, modes: Modes, field: int, edges: np.ndarray, signal: np.ndarray, noise: np.ndarray) -> None:
        self._field, self._edges = field, edges
        harmonics = (edges[0] <= ELL) & (ELL < _GUARD_END)
        response = modes.response[:, field, harmonics].astype(float)
        self._filter = linalg.solve(signal + noise, response, assume_a="pos")
        band = np.searchsorted(edges, ELL[harmonics], side="right") - 1
        shapes = (band == np.arange(edges.size)[:, None]) * flat_dl(LMAX)[ELL[harmonics]]
        each_ell = np.equal.outer(ELL, np.arange(LMAX + 1)).astype(float)
        filtered = self._filter.T.astype(np.float32)
        raw = np.stack([shapes @ np.square(filtered @ modes.response[:, part]) @ each_ell for part in (0, 1)])
        # The last band stands for all higher multipoles, and the first for all lower ones.
        bands = np.searchsorted(edges, np.arange(LMAX + 1), side="right").clip(1) - 1 == np.arange(edges.size)[:, None]
        unmix = np.linalg.inv(raw[field] @ (bands * flat_dl(LMAX)).T)[:-1]
        self._sums, self._windows = unmix @ shapes, unmix @ raw
        # Two halves crossed are their mean's power less that of half their difference, and both scatter.
        squares = sum(np.square(self._filter.T @ each @ self._filter) for each in (signal + noise, noise))
        self._covariance = 2 * self._sums @ squares @ self._sums.T

    def power(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """(bin,): the cross-spectrum of two sets of modes."""
        return self._sums @ (first @ self._filter * (second @ self._filter))

    def mean(self, covariance: np.ndarray) -> np.ndarray:
        """(bin,): the mean `power` of modes with this covariance."""
        return self._sums @ np.sum(self._filter * (covariance @ self._filter), axis=0)

    def bandpowers(self, dl: np.ndarray, signals: np.ndarray) -> Bandpowers:
        """A result of `power`, less the little that the other field of the (EE or BB, ℓ) `signals` leaks into it."""
        leaked = self._windows[1 - self._field] @ signals[1 - self._field, : LMAX + 1]
        return Bandpowers(self._edges, dl - leaked, self._covariance, self._windows[self._field])
