"""Perturbing a template Galaxy for each sky (Wang et al. 2022, section 4.2)."""

from dataclasses import replace

import numpy as np

from cmbnet.rng import generator
from cmbnet.sky.components import Component, Continuum, Parameter
from cmbnet.sky.fields import truncated_normal
from cmbnet.sky.settings import Randomization

SIGMA = 0.1
TEMPERATURE_SIGMA = 0.05
CUT_SIGMAS = 2.0


def randomize(
    template: list[Component], randomization: Randomization, rng: np.random.Generator, *, nside: int
) -> list[Component]:
    """Scale parameters by 1 + d, where d is Gaussian and cut at 2σ. Components with one name share their draws."""
    key = int(rng.integers(2**63))

    def factor(component: Component, parameter: str, sigma: float) -> Parameter:
        mode = getattr(randomization, parameter)
        if mode == "none":
            return 1.0
        size = 12 * nside**2 if mode == "pixel" else 1
        values = 1 + sigma * truncated_normal(generator(key, f"{component.name}/{parameter}"), size, cut=CUT_SIGMAS)
        if mode == "sky":
            return float(values[0])
        return values.astype(np.float32)[slice(None) if component.pixels is None else component.pixels]

    def perturbed(component: Component) -> Component:
        spectrum = component.spectrum
        if isinstance(spectrum, Continuum) and np.any(spectrum.exponent):
            spectrum = replace(spectrum, exponent=spectrum.exponent * factor(component, "exponent", SIGMA))
        if isinstance(spectrum, Continuum) and spectrum.kelvin is not None:
            kelvin = spectrum.kelvin * factor(component, "dust_temperature", TEMPERATURE_SIGMA)
            spectrum = replace(spectrum, kelvin=kelvin)
        return replace(
            component, amplitude=component.amplitude * factor(component, "amplitude", SIGMA), spectrum=spectrum
        )

    return [perturbed(component) for component in template]
