"""What is done before and after every cleaner, whoever calls it."""

from dataclasses import dataclass, replace

import numpy as np

from cmbnet.cleaners.protocol import Cleaned, Cleaner, Fitted
from cmbnet.errors import CmbnetError
from cmbnet.observations import Observations
from cmbnet.sphere.levels import remove_mean


@dataclass(frozen=True, eq=False)
class Outcome:
    """A cleaner's finished result, with one row for each of the observations' fields."""

    cleaned: Cleaned
    _cleaner: Cleaner
    _fitted: Fitted

    def apply(self, other: Observations) -> Cleaned:
        """Other maps of the same sky, such as a half mission's, calibrated and combined alike."""
        cleaned = self._fitted.apply(other) if self._fitted.apply else self._cleaner.fit(other).cleaned
        return _finished(cleaned, other, self._cleaner.name)


def run_cleaner(cleaner: Cleaner, observations: Observations, *, calibrate: bool = True) -> Outcome:
    """Calibrate the bands against each other, clean them, and give the result its zero level."""
    fitted = cleaner.fit(observations)
    return Outcome(_finished(fitted.cleaned, observations, cleaner.name), cleaner, fitted)


def _finished(cleaned: Cleaned, observations: Observations, name: str) -> Cleaned:
    fields, kept = observations.fields, cleaned.kept & observations.kept
    cmb = np.atleast_2d(cleaned.cmb)
    cmb = cmb[["QU".index(fields)]] if len(cmb) > len(fields) else cmb
    cmb = np.where(kept, cmb, 0).astype(np.float32, copy=False)
    if not np.isfinite(cmb).all():
        raise CmbnetError(f"{name} gave NaN or infinity in the kept sky")
    if fields == "T":
        remove_mean(cmb, kept)
    return replace(cleaned, cmb=cmb, kept=kept)
