"""Fitted weights as plain data and arrays, which is how they are saved. docs/weights.md specifies the format."""

import dataclasses
import pkgutil
from collections.abc import Mapping
from typing import Any

import numpy as np

from cmbnet.errors import CmbnetError

TYPES = {
    "treatment": "cmbnet.cleaners.running:Treatment",
    "combined": "cmbnet.cleaners.ilc:Combined",
    "amplitude": "cmbnet.cleaners.components:Amplitude",
    "zones": "cmbnet.ilc.brightness:BrightnessZones",
    "denoised": "cmbnet.cleaners.components:Denoised",
    "combination": "cmbnet.ilc.combination:Combination",
    "needlet": "cmbnet.ilc.needlet:Needlet",
    "guides": "cmbnet.cleaners.guides:Guides",
    "corrected": "cmbnet.cleaners.networks.corrected:Corrected",
    "frontend": "cmbnet.cleaners.frontend:FittedFrontend",
    "reweighted": "cmbnet.cleaners.networks.hybrid:Reweighted",
    "denoiser": "cmbnet.ilc.denoising:Denoiser",
    "noise_share": "cmbnet.ilc.denoising:NoiseShare",
}
"""The dataclasses that a file may hold, by the names that it gives them. It can make cmbnet import nothing else."""
_NAMES = {path: name for name, path in TYPES.items()}


class NotStorableError(CmbnetError):
    """Weights that are code, such as a user's own function."""


def flattened(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Plain data for a number, string, array, tuple or one of the `TYPES`. Its arrays are added to `arrays`."""
    match value:
        case None | bool() | int() | float() | str():
            return value
        case np.generic():
            return value.item()
        case np.ndarray():
            arrays[key := f"array{len(arrays)}"] = value
            return {"array": key}
        case tuple():
            return [flattened(item, arrays) for item in value]
    if (name := _NAMES.get(f"{type(value).__module__}:{type(value).__name__}")) is None:
        raise NotStorableError(
            f"these weights hold a {type(value).__name__}, which can't be saved: keep them in Python"
        )
    fields = {field.name: flattened(getattr(value, field.name), arrays) for field in dataclasses.fields(value)}
    return {"type": name, "fields": fields}


def rebuilt(plain: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """The inverse of `flattened`. Data that it can't have given raise a LookupError or a TypeError."""
    match plain:
        case list():
            return tuple(rebuilt(item, arrays) for item in plain)
        case {"array": key}:
            return arrays[key]
        case dict():
            fields = {name: rebuilt(item, arrays) for name, item in dict(plain["fields"]).items()}
            return pkgutil.resolve_name(TYPES[plain["type"]])(**fields)
    return plain
