"""The Galaxy that a `Sky` setting stands for."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from cmbnet.sky import builtin, priors
from cmbnet.sky.components import Component
from cmbnet.sky.randomization import randomize
from cmbnet.sky.settings import Randomization, Sky


def template(sky: Sky, nside: int, *, spin: int = 0) -> list[Component]:
    """The unperturbed Galaxy: PySM's, or the one from the middle of the built-in priors."""
    if sky.kind != "pysm":
        return builtin.fixed_galaxy(nside, spin=spin)
    from cmbnet.sky.pysm import load_presets

    return load_presets(sky.presets, nside, spin=spin)


def galaxies(
    sky: Sky, randomization: Randomization, nside: int, *, spin: int = 0
) -> Callable[[np.random.Generator], list[Component]]:
    """A function that draws one sky's Galaxy. Templates are loaded here, once."""
    if sky.kind == "random":
        return lambda rng: builtin.random_galaxy(nside, rng, spin=spin)
    components = template(sky, nside, spin=spin)
    return lambda rng: randomize(components, randomization, rng, nside=nside)


def recipe(sky: Sky, randomization: Randomization, nside: int, data_dir: Path, *, recheck: bool) -> dict[str, Any]:
    """What determines the Galaxies, as plain data. See `template_files.fingerprint` for the last two arguments."""
    if sky.kind == "pysm":
        from cmbnet.sky.template_files import fingerprint

        templates = fingerprint(sky.presets, nside, data_dir, recheck=recheck)
        source: dict[str, Any] = {"presets": sorted(sky.presets), "templates": templates}
    else:
        source = {"priors": priors.describe()}
    return {"kind": sky.kind, **source, **({} if sky.kind == "random" else {"randomization": randomization.plain()})}
