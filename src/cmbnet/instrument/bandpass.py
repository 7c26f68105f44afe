"""What a band reads, in µK_CMB, from a source with a given spectrum."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from cmbnet.instrument.bands import NO_CMB_GHZ, Band
from cmbnet.units import H_OVER_K_K_PER_GHZ, cmb_per_rj

# A band without a bandpass takes in the lines within this fraction of its frequency, as Planck's 100 GHz does CO.
LINE_REACH = 0.17
CO_GHZ, CO_LINES = 115.271, 9  # its rotational lines are at multiples of the first
_SAME_LINE = 1e-3
_LIGHT_KM_S = 299792.458
_TOLERANCE = 1e-4  # of the quadrature, on the steepest spectra
_MAX_NODES = 16


@dataclass(frozen=True, eq=False)
class Passband:
    """A band as a few frequencies and their weights, in µK_CMB per µK_RJ."""

    band: Band
    ghz: np.ndarray
    weights: np.ndarray
    shift: float = 1.0
    """The factor by which these frequencies are off the band's stated ones,"""
    recalibration: float = 1.0
    """and that by which the weights had to change for it."""

    def shifted(self, factor: float) -> Self:
        """The band with all its frequencies multiplied, and calibrated on the CMB again."""
        before, after = (self.weights @ (1 / cmb_per_rj(np.minimum(self.ghz * x, NO_CMB_GHZ))) for x in (1, factor))
        change = float(before / after)
        return replace(
            self,
            ghz=self.ghz * factor,
            weights=self.weights * change,
            shift=self.shift * factor,
            recalibration=self.recalibration * change,
        )

    def continuum(self, uk_rj: Callable[[float], Any]) -> Any:
        """µK_CMB from a smooth spectrum, which may give a map for each frequency."""
        parts = (float(weight) * uk_rj(float(ghz)) for ghz, weight in zip(self.ghz, self.weights, strict=True))
        return sum(parts, next(parts))

    def line(self, ghz: float) -> float:
        """µK_CMB per K km/s of a narrow line (Planck 2013 IX, section 3.2)."""
        rung = round(ghz / CO_GHZ)
        if (co := self.band.co_uk_per_k_km_s) is not None and abs(rung * CO_GHZ / ghz - 1) < _SAME_LINE:
            return self.recalibration * co[rung - 1] if rung <= len(co) else 0.0
        ghz /= self.shift
        if self.band.bandpass is None:
            inside = abs(ghz / self.band.ghz - 1) < LINE_REACH
            per_ghz = inside * cmb_per_rj(self.band.ghz) / (2 * LINE_REACH * self.band.ghz)
        else:
            per_ghz = np.interp(ghz, *self.band.weights_per_ghz(), left=0, right=0)
        return float(1e6 * self.recalibration * per_ghz * ghz / _LIGHT_KM_S)


def passband(band: Band, *, least_nodes: int = 2) -> Passband:
    """The band's own frequency, or the shortest quadrature that integrates foreground spectra over its bandpass."""
    if band.bandpass is None:
        return Passband(band, np.array([band.ghz]), cmb_per_rj([band.ghz]))
    ghz, per_ghz = band.weights_per_ghz()
    weights = per_ghz * np.convolve(np.diff(ghz), [0.5, 0.5])
    ghz, weights = ghz[weights > 0], weights[weights > 0]
    exact = _probes(ghz, band.ghz) @ weights
    for count in range(least_nodes, min(_MAX_NODES + 1, ghz.size)):
        log_nodes, node_weights = _gauss_rule(np.log(ghz), weights, count)
        if np.allclose(_probes(np.exp(log_nodes), band.ghz) @ node_weights, exact, rtol=_TOLERANCE, atol=0):
            return Passband(band, np.exp(log_nodes), node_weights)
    return Passband(band, ghz, weights)


def _probes(ghz: np.ndarray, centre: float) -> np.ndarray:
    """Spectra as steep as any continuum: synchrotron, and cold and warm dust."""
    dust = [ghz**3.2 / np.expm1(np.minimum(H_OVER_K_K_PER_GHZ * ghz / kelvin, 500)) for kelvin in (10, 40)]
    return np.array([(ghz / centre) ** -4.0, *dust])


def _gauss_rule(x: np.ndarray, weights: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian quadrature for a discrete measure, from its Jacobi matrix (Golub & Welsch 1969)."""
    chebyshev = np.polynomial.chebyshev.chebvander((x - x.mean()) / np.abs(x - x.mean()).max(), count - 1)
    basis = np.linalg.qr(np.sqrt(weights)[:, None] * chebyshev)[0]
    nodes, vectors = np.linalg.eigh(basis.T @ (x[:, None] * basis))
    return nodes, weights.sum() * vectors[0] ** 2
