"""Which cleaner the options ask for."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cmbnet.cleaners.builtin import Builtin
from cmbnet.cleaners.components import Foregrounds, SpectralFit
from cmbnet.cleaners.ilc import Ilc
from cmbnet.cleaners.protocol import Cleaner
from cmbnet.errors import CmbnetError
from cmbnet.inference import Model, load_model
from cmbnet.prediction.components import COMPONENTS

type ModelSource = Model | str | Path


def loaded(model: ModelSource | None, *, network: Any = None) -> Model | None:
    return load_model(model, network=network) if isinstance(model, str | Path) else model


def is_bound(model: Model | None, instrument: Any) -> bool:
    """Whether the model fixes the bands, the Nside and the fields. One for any instrument takes those it is told."""
    if model is None or not model.network.any_instrument:
        return model is not None
    return instrument is None and not model.network.own_skies


def choose_cleaner(
    model: Model | None, method: str | Cleaner | None, component: str, deproject: str | Sequence[str]
) -> Cleaner:
    """The arguments are `predict`'s."""
    nulled = tuple(dict.fromkeys([deproject] if isinstance(deproject, str) else deproject))
    if component not in COMPONENTS:
        raise CmbnetError(f"there is no component {component!r}: choose from {', '.join(COMPONENTS)}")
    if model is not None and method is not None:
        raise CmbnetError("give either a trained model, or instrument= with or without a method=")
    if component == "cmb" and method is None and (model is None or model.network.any_instrument):
        return Builtin(nulled, model)
    if own := model or (method if isinstance(method, Cleaner) else None):
        if component != "cmb" or nulled:
            option = f"component={component}" if component != "cmb" else "deproject="
            raise CmbnetError(f"{own.name} can't follow {option}: leave out the one or the other")
        return own
    if component in ("cmb", "y"):
        return Ilc(str(method or "nilc"), nulled, component)
    if method is not None:
        raise CmbnetError(f"component={component} has a method of its own: leave method= out")
    if component != "foregrounds":
        return SpectralFit(component, nulled)
    if nulled:
        raise CmbnetError("component=foregrounds keeps every spectrum but the CMB's: leave deproject= out")
    return Foregrounds()
