"""Drawing the foreground components that a user has added."""

from dataclasses import replace

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.rng import generator
from cmbnet.sky.components import Component
from cmbnet.sky.settings import Sky
from cmbnet.sphere.arrays import as_maps
from cmbnet.sphere.transforms import nside_of


def require_code(sky: Sky) -> None:
    """Refuse components that are known only from a record, such as a checkpoint's."""
    for one in sky.components:
        if one.draw is None:
            arguments = "".join(f",{key}:{value}" for key, value in one.arguments.items())
            raise CmbnetError(
                f"these skies hold {one.name}, whose code a checkpoint can't bring, and no store has them: give the "
                f"data_dir= of the training run, or name the sky again, with sky={sky.kind} "
                f"'sky.components=[{{_target_:{one.name}{arguments}}}]'"
            )


def draw_added(sky: Sky, key: int, nside: int, *, spin: int = 0) -> list[Component]:
    """One sky's draw of each component. Its generator starts alike for any Nside, and for T and for Q and U."""
    require_code(sky)
    stokes, components = "QU" if spin else "T", []
    for place, one in enumerate(sky.components):
        assert one.draw is not None
        drawn = one.draw(nside, stokes, generator(key, "added", place))
        for part in drawn if isinstance(drawn, list | tuple) else [drawn]:
            if not isinstance(part, Component):
                raise CmbnetError(
                    f"sky.components: {one.name} returned {type(part).__name__}: "
                    "return a cmbnet.sky.components.Component, or a list of them, which may be empty"
                )
            components.append(_checked(part, one.name, nside, stokes))
    return components


def _checked(part: Component, name: str, nside: int, stokes: str) -> Component:
    if part.pixels is None:
        amplitude = np.atleast_2d(as_maps(part.amplitude, name=f"sky.components: the amplitudes of {name}"))
        part = replace(part, nside=nside_of(amplitude))
    else:
        amplitude = np.atleast_2d(np.asarray(part.amplitude, np.float32))
    if amplitude.shape[:-1] != (len(stokes),) or (part.nside or nside) < nside or not np.isfinite(amplitude).all():
        raise CmbnetError(
            f"sky.components: {name} gave an amplitude of shape {amplitude.shape}: give a finite value for every "
            f"pixel, in one row for each of {', '.join(stokes)}, at Nside {nside} or finer"
        )
    return replace(part, amplitude=amplitude)
