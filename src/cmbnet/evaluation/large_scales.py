"""How well a full-sky temperature map gives the a_ℓm up to ℓ = 10."""

from typing import Any

import numpy as np

from cmbnet import cutsky
from cmbnet.simulation.survey import Survey
from cmbnet.sky.cmb import fiducial_spectra
from cmbnet.sphere.ordering import regrade

_NSIDE = 64  # the estimators bin maps to this anyway
_MOST_SKIES = 32
_THEORY_LMAX = 2048


class LargeScales:
    """Keeps a bounded number of coarse residuals, and ranks the whole map against cutting `clear` out of it."""

    def __init__(self, survey: Survey, clear: np.ndarray) -> None:
        self._survey = survey
        self._clear = regrade(clear, min(survey.nside, _NSIDE))
        self._applies = survey.fields == "T" and survey.kept().all() and self._clear.any()
        self._residuals: list[np.ndarray] = []

    def add(self, residual: np.ndarray) -> None:
        if self._applies and len(self._residuals) < _MOST_SKIES:
            self._residuals.append(regrade(residual[0], min(self._survey.nside, _NSIDE)))

    def summary(self) -> dict[str, Any] | None:
        """None unless the map is of T on the whole sky."""
        if not self._residuals:
            return None
        theory, fwhm_arcmin = fiducial_spectra(_THEORY_LMAX)[0], self._survey.observed.target_fwhm_arcmin
        return cutsky.low_ell_accuracy(np.stack(self._residuals), self._clear, theory, fwhm_arcmin)
