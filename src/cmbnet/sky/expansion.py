"""A template's a_ℓm as a short series in its exponents' factors, so that a new sky costs no analysis.

Scaling an exponent e by 1 + d multiplies a pixel by exp(d e ln(ν / ν₀)). Most of that is the same all over the sky.
What is left is so nearly a polynomial in d that the a_ℓm at a few Chebyshev nodes give it at any d.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cmbnet.instrument.bandpass import Passband
from cmbnet.sky.components import Component, Continuum
from cmbnet.sky.randomization import CUT_SIGMAS, SIGMAS, scaled

TOLERANCE = 1e-4
"""The largest relative error of a component in any pixel, before the beam."""


@dataclass(frozen=True, eq=False)
class Series:
    """One kind of emission in one band."""

    rate: float
    """The part of d ln(brightness) / dd that all pixels share."""
    nodes: np.ndarray
    alm: np.ndarray

    def at(self, factor: float) -> np.ndarray:
        """The a_ℓm with the exponents scaled by `factor`."""
        d = factor - 1
        weights = np.exp(self.rate * (d - self.nodes))
        for j, node in enumerate(self.nodes):
            others = np.delete(self.nodes, j)
            weights[j] *= np.prod((d - others) / (node - others))
        # Not BLAS, whose rounding may depend on the number of threads.
        return np.einsum("n,nsa->sa", weights.astype(np.float32), self.alm.view(np.float32)).view(np.complex64)


def expand(
    parts: list[Component], band: Passband, transform: Callable[[list[Component], Passband], np.ndarray]
) -> Series:
    """The series of parts that share one draw. `transform` gives the a_ℓm of components in a band."""
    rates = [rate for part in parts for rate in _extreme_rates(part, band)]
    reach = CUT_SIGMAS * SIGMAS["exponent"]
    spread = reach * np.ptp(rates) / 2
    count = 1
    while 2 * (spread / 2) ** count / math.factorial(count) * math.exp(2 * spread) > TOLERANCE:
        count += 1
    nodes = reach * np.polynomial.chebyshev.chebpts1(count)
    alm = [transform([scaled(part, exponent=1 + float(d)) for part in parts], band) for d in nodes]
    return Series((min(rates) + max(rates)) / 2, nodes, np.stack(alm))


def _extreme_rates(part: Component, band: Passband) -> list[float]:
    if not isinstance(part.spectrum, Continuum):
        return [0.0]
    exponents = np.min(part.spectrum.exponent), np.max(part.spectrum.exponent)
    return list(np.outer(exponents, np.log(band.ghz / part.spectrum.ref_ghz)).ravel())
