"""The Galaxy that a `Sky` setting stands for."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cmbnet.sky import builtin, priors
from cmbnet.sky.bandpass import Response
from cmbnet.sky.components import Component, by_name, emission
from cmbnet.sky.expansion import Series, expand
from cmbnet.sky.randomization import factors, randomize
from cmbnet.sky.settings import Randomization, Sky
from cmbnet.sphere.transforms import analysis

_MAX_EXPANDED_NSIDE = 512  # above it, the series would take gigabytes


class Galaxies:
    """Galaxies in T or in Q and U, each determined by an integer key. Templates are loaded once, when first needed."""

    def __init__(self, sky: Sky, randomization: Randomization, nside: int, *, spin: int = 0) -> None:
        self.sky, self.randomization, self.nside, self.spin = sky, randomization, nside, spin
        per_pixel = "pixel" in dict(randomization).values()
        self.expanded = sky.kind != "random" and not per_pixel and nside <= _MAX_EXPANDED_NSIDE
        self._series: dict[Response, dict[str, Series]] = {}

    @cached_property
    def template(self) -> list[Component]:
        """The unperturbed Galaxy: PySM's, or the one from the middle of the built-in priors."""
        if self.sky.kind != "pysm":
            return builtin.fixed_galaxy(self.nside, spin=self.spin)
        from cmbnet.sky.pysm import load_presets

        return load_presets(self.sky.presets, self.nside, spin=self.spin)

    def components(self, key: int) -> list[Component]:
        if self.sky.kind == "random":
            return builtin.random_galaxy(self.nside, key, spin=self.spin)
        return randomize(self.template, self.randomization, key, nside=self.nside)

    def transform(self, components: list[Component], response: Response) -> np.ndarray:
        """(stokes, alm) of components in a band, in µK_CMB before the beam."""
        shape = (2 if self.spin else 1, 12 * self.nside**2)
        return analysis(emission(components, response, shape), 3 * self.nside - 1)

    def in_bands(self, key: int) -> Callable[[Response], np.ndarray]:
        """A function that gives one Galaxy's `transform` in any band, by the quickest route."""
        if not self.expanded:
            components = self.components(key)
            return lambda response: self.transform(components, response)
        return lambda response: self._from_series(key, response)

    def _from_series(self, key: int, response: Response) -> np.ndarray:
        varies = self.randomization.exponent == "sky" and bool(self.template)
        if response not in self._series:
            self._series[response] = (
                {name: expand(parts, response, self.transform) for name, parts in by_name(self.template).items()}
                if varies
                else {"": Series(0.0, np.zeros(1), self.transform(self.template, response)[None])}
            )
        terms = (series.at(factors(key, name, "exponent").item()) for name, series in self._series[response].items())
        return sum(terms, next(terms))


def recipe(sky: Sky, randomization: Randomization, nside: int, data_dir: Path, *, recheck: bool) -> dict[str, Any]:
    """What determines the Galaxies, as plain data. See `template_files.fingerprint` for the last two arguments."""
    if sky.kind == "pysm":
        from cmbnet.sky.template_files import fingerprint

        templates = fingerprint(sky.presets, nside, data_dir, recheck=recheck)
        source: dict[str, Any] = {"presets": sorted(sky.presets), "templates": templates}
    else:
        source = {"priors": priors.describe()}
    return {"kind": sky.kind, **source, **({} if sky.kind == "random" else {"randomization": randomization.plain()})}
