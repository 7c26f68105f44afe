"""Perturbing a template Galaxy for each sky (Wang et al. 2022, section 4.2)."""

from dataclasses import replace

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.rng import generator
from cmbnet.sky.components import Component, Continuum, Parameter, by_name
from cmbnet.sky.fields import truncated_normal
from cmbnet.sky.settings import Randomization
from cmbnet.sphere.ordering import regrade

SIGMAS = {"amplitude": 0.1, "exponent": 0.1, "dust_temperature": 0.05}
CUT_SIGMAS = 2.0


def factors(key: int, name: str, parameter: str, size: int = 1) -> np.ndarray:
    """1 + d for a parameter of the components with this name, where d is Gaussian and cut at 2σ."""
    draws = truncated_normal(generator(key, f"{name}/{parameter}"), size, cut=CUT_SIGMAS)
    return (1 + SIGMAS[parameter] * draws).astype(np.float32)


def scaled(
    component: Component, *, amplitude: Parameter = 1.0, exponent: Parameter = 1.0, dust_temperature: Parameter = 1.0
) -> Component:
    """The component with those of these parameters that it has multiplied."""
    spectrum = component.spectrum
    if isinstance(spectrum, Continuum):
        kelvin = None if spectrum.kelvin is None else spectrum.kelvin * dust_temperature
        spectrum = replace(spectrum, exponent=spectrum.exponent * exponent, kelvin=kelvin)
    return replace(component, amplitude=component.amplitude * amplitude, spectrum=spectrum)


def randomize(template: list[Component], randomization: Randomization, key: int, *, nside: int) -> list[Component]:
    """One sky's version of the template. Components with one name share their draws."""
    sizes = {"sky": 1, "pixel": 12 * nside**2}
    perturbed = []
    for name, parts in by_name(template).items():
        drawn = {what: factors(key, name, what, sizes[mode]) for what, mode in randomization if mode != "none"}
        for part in parts:
            perturbed.append(scaled(part, **{what: _on_pixels(part, draws) for what, draws in drawn.items()}))
    return perturbed


def require_effect(template: list[Component], randomization: Randomization) -> None:
    """Refuse to vary, pixel by pixel, a parameter that no component has."""
    laws = [part.spectrum for part in template if isinstance(part.spectrum, Continuum)]
    present = {
        "exponent": any(np.any(law.exponent) for law in laws),
        "dust_temperature": any(law.kelvin is not None for law in laws),
    }
    for parameter, found in present.items():
        if getattr(randomization, parameter) == "pixel" and not found:
            raise CmbnetError(
                f"randomization.{parameter}=pixel has no effect, since none of sky.presets has that parameter: "
                "choose another randomization, or add a dust preset"
            )


def _on_pixels(part: Component, draws: np.ndarray) -> np.ndarray:
    """Draws for the map's pixels, on the pixels that the component has."""
    if draws.size == 1:
        return draws
    if part.nside is not None:
        draws = regrade(draws, part.nside)
    return draws if part.pixels is None else draws[part.pixels]
