"""What was tested and the headline figures, as plain data."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cmbnet.inference import Model
from cmbnet.metrics import FORMAT_VERSION
from cmbnet.resources import describe_cpu
from cmbnet.simulation.survey import Survey
from cmbnet.sky.settings import Sky

_HEADLINE = ("mse_uk2", "high_latitude_mse_uk2", "median_mse_uk2", "raw_mse_uk2", "rms_uk", "spectrum_mse_uk4")


def setup(name: str, models: Sequence[Model], survey: Survey, *, paired_skies: int) -> dict[str, Any]:
    """Which models were tested, on what and where."""
    trained = models[0].survey.sky
    return {
        "format_version": FORMAT_VERSION,
        "model": name,
        "fields": survey.fields,
        "nside": survey.nside,
        "sky": survey.sky.label,
        "training_sky": trained.label,
        "galaxy_seen_in_training": _galaxy_seen(survey.sky, trained),
        "instrument": survey.instrument.name,
        "bands": survey.observed.names,
        "target_fwhm_arcmin": survey.observed.target_fwhm_arcmin,
        "noise": survey.noise.kind,
        "noise_level": survey.noise.level,
        "skies": survey.skies.test,
        "paired_skies": min(paired_skies, survey.skies.test),
        "seed": survey.seed,
        "hardware": _hardware(models[0]),
        "provenance": [model.provenance for model in models],
    }


def _hardware(model: Model) -> str:
    """Anything that cleans as a Model does can be scored, so there may be no network to ask."""
    if hasattr(model, "network") and (device := next(model.network.parameters()).device).type == "cuda":
        import torch

        return f"{torch.cuda.get_device_name(device)} and {describe_cpu()}"
    return describe_cpu()


def _galaxy_seen(tested: Sky, trained: Sky) -> bool | None:
    """None where it can't be told: a user's folder may hold any Galaxy, though none of the random ones."""
    if "random" in (tested.kind, trained.kind):
        return False
    # PySM's presets share their templates, so other presets don't make another Galaxy.
    return None if "folder" in (tested.kind, trained.kind) else tested.kind == trained.kind


def headline(scores: dict[str, dict[str, Any]], model: str) -> dict[str, Any]:
    """The model's main figures, and its best rival's."""
    own = scores[model]
    best = min((name for name in scores if name != model), key=lambda name: scores[name]["mse_uk2"], default=None)
    return {
        **{key: own[key] for key in _HEADLINE},
        "outside_training_fraction": own["training_range"]["outside"]["fraction"] if "training_range" in own else None,
        "best_baseline": best,
        "best_baseline_mse_uk2": scores[best]["mse_uk2"] if best else None,
    }


def plain(value: Any) -> Any:
    """What JSON can hold: lists for arrays, six significant digits, and None for a figure that doesn't exist."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return value
