"""From observed maps to a cleaned one, with its spectra and its comparison with another."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cmbnet.prediction.cleaning import clean, predict
    from cmbnet.prediction.comparison import Comparison, compare
    from cmbnet.prediction.joint import spectra
    from cmbnet.prediction.power import Spectra
    from cmbnet.prediction.result import Prediction

__all__ = ["Comparison", "Prediction", "Spectra", "clean", "compare", "predict", "spectra"]
_MODULES = {
    **dict.fromkeys(("clean", "predict"), "cleaning"),
    **dict.fromkeys(("Comparison", "compare"), "comparison"),
    "spectra": "joint",
    "Spectra": "power",
    "Prediction": "result",
}


def __getattr__(name: str) -> Any:
    """SciPy is imported on first use, so that checking the command's options doesn't wait for it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
