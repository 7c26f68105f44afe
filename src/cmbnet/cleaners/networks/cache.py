"""Keeping what is slow to compute from a split's noisy skies."""

from typing import Any

from cmbnet.settings import digest
from cmbnet.simulation.skies import Skies
from cmbnet.simulation.survey import Survey
from cmbnet.store import ArraySpec, Store

_VERSION = 3  # raise it when Frontend or an ILC changes


def cache_beside(skies: Skies, survey: Survey, arrays: dict[str, ArraySpec], **settings: Any) -> Store:
    """A store with an item for each sky. Its name depends on the survey's bands, mask and noise, and on `settings`."""
    recipe = {"version": _VERSION, "instrument": digest(survey.observed.plain()), **settings}
    recipe |= {key: digest(survey.plain()[key]) for key in ("mask", "noise")}
    path = skies.path.parent / "views" / f"{skies.path.name}-{digest(recipe)}"
    return Store(path, recipe=recipe, length=len(skies), arrays=arrays)
