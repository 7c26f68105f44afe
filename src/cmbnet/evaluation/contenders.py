"""What is scored: the trained models as one cleaner, and the baselines beside it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cmbnet.cleaners.builtin import Builtin
from cmbnet.cleaners.ilc import Ilc
from cmbnet.cleaners.protocol import Cleaned, Cleaner, Fitted
from cmbnet.errors import CmbnetError
from cmbnet.ilc import METHODS
from cmbnet.inference import Model, load_model
from cmbnet.observations import Observations
from cmbnet.targets import instantiate

type Models = Model | Path | str | Sequence[Model | Path | str]
"""A model, a checkpoint or a run's folder; or one of them for Q and one for U."""
type Baseline = str | Mapping[str, Any] | Cleaner
"""An ILC's name, "builtin", a mapping with a `_target_`, or a cleaner."""


def load_models(given: Models, *, network: Any = None) -> list[Model]:
    """One model, or a Q and a U model of the same observations in that order."""
    listed = given if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    models = [load_model(each, network=network) if isinstance(each, Path | str) else each for each in listed]
    models.sort(key=lambda model: model.survey.fields)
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


@dataclass(frozen=True)
class QuPair:
    """A model of Q and a model of U, as one cleaner of both."""

    q: Model
    u: Model

    @property
    def name(self) -> str:
        return "+".join(dict.fromkeys([self.q.name, self.u.name]))

    def fit(self, observations: Observations) -> Fitted:
        q, u = self.q.fit(replace(observations, fields="Q")), self.u.fit(replace(observations, fields="U"))
        cleaned, apply_q, apply_u = _joined(q.cleaned, u.cleaned), q.apply, u.apply
        if apply_q is None or apply_u is None:
            return Fitted(cleaned)
        return Fitted(
            cleaned, lambda other: _joined(apply_q(replace(other, fields="Q")), apply_u(replace(other, fields="U")))
        )


def _joined(q: Cleaned, u: Cleaned) -> Cleaned:
    """A cleaner may give its own field alone or both, so Q is its first row and U its last."""
    sigma = None if q.sigma is None or u.sigma is None else np.stack([q.sigma[0], u.sigma[-1]])
    outside = None if q.outside is None or u.outside is None else q.outside | u.outside
    return Cleaned(np.stack([q.cmb[0], u.cmb[-1]]), q.kept & u.kept, sigma, outside)


def build_baselines(baselines: Baseline | Sequence[Baseline], *, beside: str | None = None) -> list[Cleaner]:
    """Cleaners whose names differ from each other's, and from that of the model that they are scored `beside`."""
    listed = baselines if isinstance(baselines, Sequence) and not isinstance(baselines, str) else [baselines]
    cleaners = [_build(each) for each in listed]
    names = [beside, *(cleaner.name for cleaner in cleaners)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise CmbnetError(f"baselines: two methods are called {twice[0]}: give each its own name")
    return cleaners


def _build(baseline: Any) -> Cleaner:
    if isinstance(baseline, str):
        if baseline not in (names := (*METHODS, "builtin")):
            raise CmbnetError(
                f"there is no baseline {baseline}: choose from {', '.join(names)}, or give {{_target_:my.Method}}"
            )
        return Builtin() if baseline == "builtin" else Ilc(baseline)
    built = instantiate(baseline, where="baselines") if isinstance(baseline, Mapping) else baseline
    if isinstance(built, type) or not isinstance(built, Cleaner):
        raise CmbnetError(
            f"baselines: {built!r:.80} is no Cleaner: give an object with a `name` and a method `fit(observations)`"
        )
    return built
