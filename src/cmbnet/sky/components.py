"""Foreground components: an amplitude on the sky times a spectrum."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cmbnet.instrument.bandpass import CO_GHZ, CO_LINES, Passband
from cmbnet.sphere.ordering import regrade
from cmbnet.sphere.transforms import nside_of
from cmbnet.units import H_OVER_K_K_PER_GHZ

Parameter = np.ndarray | float
"""One value, or one for each of a component's pixels."""


@dataclass(frozen=True, eq=False)
class Continuum:
    """T_RJ ∝ ν^exponent, times Planck's law if there is a temperature, times `shape` (Wang et al. 2022, Eq. 1).

    It is 1 at `ref_ghz`. Dust's exponent is its emissivity index β less 2.
    """

    ref_ghz: float
    exponent: Parameter = 0.0
    kelvin: Parameter | None = None
    shape: Callable[[float], Parameter] | None = None

    def at(self, ghz: float) -> Any:
        scale = np.exp(self.exponent * math.log(ghz / self.ref_ghz), dtype=np.float32)
        if self.kelvin is not None:
            per_ghz = np.divide(H_OVER_K_K_PER_GHZ, self.kelvin, dtype=np.float32)
            occupation = np.expm1(per_ghz * self.ref_ghz) / np.expm1(np.minimum(per_ghz * ghz, 80))
            scale = scale * (ghz / self.ref_ghz) ** 3 * occupation
        return scale if self.shape is None else scale * self.shape(ghz)

    def __call__(self, band: Passband) -> Any:
        return band.continuum(self.at)


@dataclass(frozen=True, eq=False)
class Component:
    """Emission that is `amplitude` (stokes, pixel) times `spectrum(band)`, in µK_CMB."""

    name: str
    amplitude: np.ndarray
    spectrum: Callable[[Passband], Any]
    pixels: np.ndarray | None = None
    """For compact objects, the RING pixel of each column of `amplitude`. They may repeat."""
    nside: int | None = None
    """The resolution of the amplitude and of the spectrum's parameters, where it may be finer than the map's."""


def curved(ref_ghz: float, curvature: Parameter, pivot_ghz: float) -> Callable[[float], Parameter]:
    """The shape that adds curvature × ln(ν / pivot) to a power law's exponent (Kogut 2012)."""
    return lambda ghz: np.exp(curvature * (math.log(ghz / pivot_ghz) * math.log(ghz / ref_ghz)), dtype=np.float32)


def spinning_dust(ref_ghz: float, peak_ghz: Parameter, width: float) -> Continuum:
    """An intensity that is a Gaussian in ln ν (Stevenson 2014)."""
    exponent = -2 + np.log(peak_ghz / ref_ghz) / width**2
    bend = curved(ref_ghz, -0.5 / width**2, ref_ghz)
    # The tilt goes in the shape because the paper's spinning dust has no exponent to randomise.
    return Continuum(ref_ghz, shape=lambda ghz: bend(ghz) * Continuum(ref_ghz, exponent).at(ghz))


def co_lines(ratio: Parameter) -> Callable[[Passband], Parameter]:
    """The rotational ladder of CO per K km/s of J = 1–0, each line `ratio` times the one before."""
    return lambda band: sum(ratio**j * line for j in range(CO_LINES) if (line := band.line((j + 1) * CO_GHZ)))


def emission(components: Iterable[Component], band: Passband, shape: tuple[int, int]) -> np.ndarray:
    """(stokes, pixel) in µK_CMB, before any beam. The pixels of a finer component are averaged."""
    total = np.zeros(shape, np.float32)
    for component in components:
        values = component.amplitude * component.spectrum(band)
        if component.pixels is None:
            total += values if component.nside is None else regrade(values, nside_of(total))
        else:
            for stokes, row in zip(total, values.astype(np.float32), strict=True):
                np.add.at(stokes, component.pixels, row)
    return total


def by_name(components: Iterable[Component]) -> dict[str, list[Component]]:
    """The parts of each kind of emission, such as diffuse dust and cold cores."""
    groups: dict[str, list[Component]] = {}
    for component in components:
        groups.setdefault(component.name, []).append(component)
    return groups


def frequencies(bands: Iterable[Passband]) -> list[float]:
    """Every frequency at which these bands evaluate a spectrum."""
    return sorted({float(ghz) for band in bands for ghz in band.ghz})
