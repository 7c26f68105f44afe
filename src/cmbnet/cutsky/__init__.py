"""The largest scales of a temperature map from which the Galaxy is cut away.

result = reconstruct("cmb.fits", mask="mask.fits")  # one map, with checks and a report

estimator = Estimator(mask, theory_cl, Method(), response=Response(fwhm_arcmin=60))  # any number of maps
alm, errors = estimator.alm(values), estimator.covariance
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cmbnet.cutsky.settings import ESTIMATORS, Method, Response

if TYPE_CHECKING:
    from cmbnet.cutsky.estimator import Estimator
    from cmbnet.cutsky.job import reconstruct
    from cmbnet.cutsky.qml import QmlSpectrum
    from cmbnet.cutsky.ranking import galactic_bar, low_ell_accuracy, rank
    from cmbnet.cutsky.reconstruction import Reconstruction
    from cmbnet.cutsky.theory import read_theory

__all__ = [
    "ESTIMATORS",
    "Estimator",
    "Method",
    "QmlSpectrum",
    "Reconstruction",
    "Response",
    "galactic_bar",
    "low_ell_accuracy",
    "rank",
    "read_theory",
    "reconstruct",
]
_MODULES = {
    "Estimator": "estimator",
    "QmlSpectrum": "qml",
    "Reconstruction": "reconstruction",
    "read_theory": "theory",
    "reconstruct": "job",
}


def __getattr__(name: str) -> Any:
    """SciPy is imported on first use, so that checking a configuration doesn't wait for it."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'ranking')}"), name)
