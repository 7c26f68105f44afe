"""Clean CMB maps from multi-frequency sky maps. docs/api.md describes these names.

Each is imported when it is first used, so that `import cmbnet` and `cmbnet --help` are instant.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cmbnet.cleaners.protocol import Cleaned, Cleaner, Fitted
    from cmbnet.cli.notebook import train
    from cmbnet.cutsky import reconstruct
    from cmbnet.errors import CmbnetError
    from cmbnet.evaluation import Evaluation, evaluate
    from cmbnet.inference import Model, load_model
    from cmbnet.instrument.bands import Band, Instrument
    from cmbnet.instrument.files import load_instrument
    from cmbnet.observations import Observations
    from cmbnet.prediction import Prediction, clean
    from cmbnet.tensors.job import bmodes
    from cmbnet.tensors.result import BModes

__all__ = [
    "BModes",
    "Band",
    "Cleaned",
    "Cleaner",
    "CmbnetError",
    "Evaluation",
    "Fitted",
    "Instrument",
    "Model",
    "Observations",
    "Prediction",
    "bmodes",
    "clean",
    "evaluate",
    "load_instrument",
    "load_model",
    "reconstruct",
    "train",
]

_MODULES = {
    "cleaners.protocol": ("Cleaned", "Cleaner", "Fitted"),
    "cli.notebook": ("train",),
    "cutsky": ("reconstruct",),
    "errors": ("CmbnetError",),
    "evaluation": ("Evaluation", "evaluate"),
    "inference": ("Model", "load_model"),
    "instrument.bands": ("Band", "Instrument"),
    "instrument.files": ("load_instrument",),
    "observations": ("Observations",),
    "prediction": ("Prediction", "clean"),
    "tensors.job": ("bmodes",),
    "tensors.result": ("BModes",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"cmbnet.{module}"), name)
    raise AttributeError(f"module 'cmbnet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
