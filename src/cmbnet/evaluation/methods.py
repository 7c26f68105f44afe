"""The networks and the baselines as one kind of function, and the survey that they are tested on."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cmbnet import ilc
from cmbnet.cleaners.protocol import Cleaned
from cmbnet.errors import CmbnetError
from cmbnet.ilc.nulling import nulled_halves
from cmbnet.inference import Model
from cmbnet.simulation.survey import Survey
from cmbnet.sky.settings import Sky
from cmbnet.sphere.masks import read_mask
from cmbnet.sphere.packed import PackedMap

Method = Callable[[np.ndarray], Cleaned]


def ordered(models: Sequence[Model]) -> list[Model]:
    """One model, or a Q and a U model of the same observations in that order."""
    models = sorted(models, key=lambda model: model.survey.fields)
    fields = [model.survey.fields for model in models]
    if len(models) != 1 and fields != ["Q", "U"]:
        raise CmbnetError(
            f"checkpoints for {fields} can't be scored together: give one, or one for Q and one for U "
            "(`cmbnet compare` sets separate runs side by side)"
        )
    for key in ("observed", "nside", "region", "mask", "noise", "sky", "randomization"):
        if getattr(models[0].survey, key) != getattr(models[-1].survey, key):
            setting = "bands" if key == "observed" else key
            raise CmbnetError(f"the Q and U checkpoints differ in {setting}: evaluate them one at a time")
    return models


def tested_survey(
    models: Sequence[Model], *, sky: Sky | None, skies: int | None, mask: str | None, seed: int | None
) -> Survey:
    """The survey of `ordered` models, with whichever changes aren't None."""
    survey = models[0].survey
    changes: dict[str, Any] = {
        "fields": "".join(model.survey.fields for model in models),
        "sky": sky,
        "skies": None if skies is None else {**survey.skies.plain(), "test": skies},
        "seed": seed,
    }
    if mask is not None:
        kept = survey.kept() & read_mask(mask, survey.nside, stokes=survey.stokes)
        if not kept.any():
            raise CmbnetError(f"{mask}: the mask hides all the sky that the model was trained for: choose another")
        changes["mask"] = PackedMap.pack(kept)
    return survey.replace(**{key: value for key, value in changes.items() if value is not None})


def fields_of(maps: np.ndarray, survey: Survey) -> np.ndarray:
    """The rows of (stokes, pixel) maps that the survey recovers."""
    return maps[[survey.stokes.index(field) for field in survey.fields]]


def network(models: Sequence[Model], survey: Survey) -> Method:
    """The `ordered` models as one."""
    kept = survey.kept()

    def clean(maps: np.ndarray) -> Cleaned:
        parts = [model.clean(maps, mask=None if kept.all() else kept) for model in models]
        sigmas = [part.sigma for part in parts if part.sigma is not None]
        outsides = [part.outside for part in parts if part.outside is not None]
        return Cleaned(
            cmb=np.concatenate([part.cmb for part in parts]),
            kept=kept,
            sigma=np.concatenate(sigmas) if len(sigmas) == len(parts) else None,
            outside=np.logical_or.reduce(outsides) if len(outsides) == len(parts) else None,
        )

    return clean


def nulled(halves: Sequence[np.ndarray], survey: Survey) -> list[np.ndarray]:
    """Two splits with foregrounds nulled; none for T, whose spectrum doesn't need them, or for a single band."""
    if survey.fields != "QU" or len(survey.observed.bands) == 1:
        return []
    return nulled_halves(halves[0], halves[1], survey.observed, survey.kept())


def baseline(name: str, survey: Survey) -> Method:
    """An ILC with the survey's beams and mask."""
    kept = survey.kept()
    beams = survey.observed.beams(survey.lmax, spin=survey.spin)
    target = survey.observed.target_beam(survey.lmax, spin=survey.spin)

    def clean(maps: np.ndarray) -> Cleaned:
        cmb = ilc.clean(maps, beams, target, method=name, mask=None if kept.all() else kept)
        return Cleaned(cmb=fields_of(cmb, survey), kept=kept, sigma=None, outside=None)

    return clean
