"""The foregrounds that a `Sky` setting stands for."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bandpass import Passband
from cmbnet.sky import builtin, priors
from cmbnet.sky.added import draw_added
from cmbnet.sky.components import Component, by_name, emission, frequencies
from cmbnet.sky.expansion import Series, expand
from cmbnet.sky.extragalactic import random_extragalactic
from cmbnet.sky.randomization import factors, randomize, require_effect
from cmbnet.sky.settings import Randomization, Sky
from cmbnet.sphere.transforms import analysis

_MAX_EXPANDED_NSIDE = 512  # above it, the series would take gigabytes


class Galaxies:
    """Galaxies in T or in Q and U, each determined by an integer key. Templates are loaded once, when first needed.

    The Galaxy of `sky=folder` is in the user's files, so only the added components are here.
    """

    def __init__(
        self, sky: Sky, randomization: Randomization, nside: int, *, spin: int = 0, bands: Sequence[Passband] = ()
    ) -> None:
        """Some of PySM's presets need to know the `bands` that they will be seen in."""
        self.sky, self.randomization, self.nside, self.spin = sky, randomization, nside, spin
        per_pixel = "pixel" in dict(randomization).values()
        self.expanded = sky.has_template and not per_pixel and nside <= _MAX_EXPANDED_NSIDE
        self._bands = bands
        self._series: dict[Passband, dict[str, Series]] = {}

    @cached_property
    def template(self) -> list[Component]:
        """The unperturbed Galaxy: PySM's, or the one from the middle of the built-in priors."""
        if self.sky.kind != "pysm":
            return builtin.fixed_galaxy(self.nside, spin=self.spin)
        from cmbnet.sky.pysm import load_presets

        template = load_presets(self.sky.presets, self.nside, spin=self.spin, bands=self._bands)
        require_effect(template, self.randomization)
        return template

    def components(self, key: int) -> list[Component]:
        if self.sky.has_template:
            own = randomize(self.template, self.randomization, key, nside=self.nside)
        elif self.sky.kind == "random":
            own = builtin.random_galaxy(self.nside, key, spin=self.spin)
            own += random_extragalactic(self.nside, key, spin=self.spin)
        else:
            own = []
        return own + self._added(key)

    def transform(self, components: list[Component], band: Passband) -> np.ndarray:
        """(stokes, alm) of components in a band, in µK_CMB before the beam.

        Each is analysed at its own resolution, so that a finer template loses no power to the map's pixels.
        """
        groups: dict[int, list[Component]] = {} if components else {self.nside: []}
        for component in components:
            groups.setdefault(component.nside or self.nside, []).append(component)
        parts = (
            analysis(emission(group, band, (2 if self.spin else 1, 12 * nside**2)), 3 * self.nside - 1)
            for nside, group in groups.items()
        )
        alm = sum(parts, next(parts))
        if not np.isfinite(alm).all():
            raise CmbnetError(
                f"sky={self.sky.label} is not finite in band {band.band.name}: check its spectra and templates"
            )
        return alm

    def in_bands(self, key: int) -> Callable[[Passband], np.ndarray]:
        """A function that gives one Galaxy's `transform` in any band, by the quickest route."""
        if not self.expanded:
            components = self.components(key)
            return lambda band: self.transform(components, band)
        if added := self._added(key):
            return lambda band: self._from_series(key, band) + self.transform(added, band)
        return lambda band: self._from_series(key, band)

    def _added(self, key: int) -> list[Component]:
        return draw_added(self.sky, key, self.nside, spin=self.spin)

    def _from_series(self, key: int, band: Passband) -> np.ndarray:
        varies = self.randomization.exponent == "sky" and bool(self.template)
        if band not in self._series:
            self._series[band] = (
                {name: expand(parts, band, self.transform) for name, parts in by_name(self.template).items()}
                if varies
                else {"": Series(0.0, np.zeros(1), self.transform(self.template, band)[None])}
            )
        terms = (series.at(factors(key, name, "exponent").item()) for name, series in self._series[band].items())
        return sum(terms, next(terms))


def recipe(
    sky: Sky, randomization: Randomization, nside: int, bands: Sequence[Passband], data_dir: Path, *, recheck: bool
) -> dict[str, Any]:
    """What determines the Galaxies, as plain data. See `template_files.fingerprint` for the last two arguments."""
    found: dict[str, Any] = {"kind": sky.kind, "added": [component.digest for component in sky.components]}
    if sky.kind == "pysm":
        from cmbnet.sky.template_files import fingerprint

        found["presets"] = sorted(sky.presets)
        found["templates"] = fingerprint(sky.presets, nside, frequencies(bands), data_dir, recheck=recheck)
    elif sky.kind != "folder":
        found["priors"] = priors.describe()
    return found | ({"randomization": randomization.plain()} if sky.has_template else {})
