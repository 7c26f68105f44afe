"""Keeping what is slow to compute from a split's noisy skies."""

import logging
from typing import Any

from cmbnet.calibration import Calibration, measure
from cmbnet.errors import CmbnetError
from cmbnet.observations import Observations
from cmbnet.settings import digest
from cmbnet.simulation.skies import Skies
from cmbnet.simulation.survey import Survey
from cmbnet.store import ArraySpec, Store

logger = logging.getLogger(__name__)

VERSION = 4  # raise it when Frontend, Guides or an ILC changes


def cache_beside(skies: Skies, survey: Survey, arrays: dict[str, ArraySpec], **settings: Any) -> Store:
    """A store with an item for each sky. Its name depends on the survey's bands, mask and noise, and on `settings`."""
    recipe = {"version": VERSION, "instrument": digest(survey.observed.plain()), **settings}
    recipe |= {key: digest(survey.plain()[key]) for key in ("mask", "noise")}
    path = skies.path.parent / "views" / f"{skies.path.name}-{digest(recipe)}"
    return Store(path, recipe=recipe, length=len(skies), arrays=arrays)


def calibration_of(simulated: Observations) -> Calibration:
    """What cleaning would correct these maps by. One odd sky mustn't end a training, so none is refused."""
    try:
        return measure(simulated)
    except CmbnetError as error:
        logger.warning("A simulated sky is left uncalibrated: %s", error)
        return Calibration()
