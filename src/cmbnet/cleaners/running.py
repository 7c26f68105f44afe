"""What is done before and after every cleaner, whoever calls it."""

from dataclasses import dataclass, replace

import numpy as np

from cmbnet.calibration import Calibration, measure
from cmbnet.cleaners.protocol import Cleaned, Cleaner, Fitted
from cmbnet.errors import CmbnetError
from cmbnet.ilc.combination import require_room
from cmbnet.ilc.levels import level_weights, with_level
from cmbnet.observations import Observations
from cmbnet.observations.dipole import without_dipole
from cmbnet.sphere.arrays import as_maps
from cmbnet.sphere.levels import remove_mean


@dataclass(frozen=True, eq=False)
class Outcome:
    """A cleaner's finished result, with one row for each of the observations' fields, and how it came about."""

    cleaned: Cleaned
    calibration: Calibration
    dipole_removed: bool
    _cleaner: Cleaner
    _fitted: Fitted
    _level_weights: np.ndarray

    def apply(self, other: Observations) -> Cleaned:
        """Other maps of the same sky, such as a half mission's, calibrated and combined alike."""
        other = self.calibration.applied(without_dipole(replace(other)) if self.dipole_removed else replace(other))
        cleaned = self._fitted.apply(other) if self._fitted.apply else self._cleaner.fit(other).cleaned
        return _finished(cleaned, other, self._level_weights, self._cleaner.name)


def run_cleaner(cleaner: Cleaner, observations: Observations, *, calibrate: bool = True) -> Outcome:
    """Take out any solar dipole, calibrate the bands, clean them, and give the result its zero level."""
    require_room(len(observations.maps), observations.maps.shape[1], observations.nside)
    # A copy, so that the transforms that it keeps, which are most of the memory, end with this call.
    observations = without_dipole(replace(observations))
    calibration = measure(observations) if calibrate else Calibration()
    observations = calibration.applied(observations)
    fitted, weights = cleaner.fit(observations), level_weights(observations)
    if not isinstance(fitted, Fitted):
        raise CmbnetError(f"{cleaner.name}'s fit gave a {type(fitted).__name__}: return Fitted(Cleaned(cmb, kept))")
    cleaned = _finished(fitted.cleaned, observations, weights, cleaner.name)
    return Outcome(cleaned, calibration, observations.dipoles is not None, cleaner, fitted, weights)


def _finished(cleaned: Cleaned, observations: Observations, weights: np.ndarray, name: str) -> Cleaned:
    """A T map gets a mean of zero, and Q and U the level that the bands show."""
    fields, kept = observations.fields, cleaned.kept & observations.kept
    rows = [0] if fields == "T" else ["QU".index(field) for field in fields]
    cmb = np.atleast_2d(as_maps(cleaned.cmb, name=f"the maps that {name} gave"))
    if cmb.shape not in (observations.maps.shape[1:], (len(rows), kept.size)):
        raise CmbnetError(f"{name} gave maps of shape {cmb.shape}, where {fields} needs {(len(rows), kept.size)}")
    sigma = cleaned.sigma if cleaned.sigma is None else np.atleast_2d(cleaned.sigma)
    if len(cmb) > len(rows):
        cmb, sigma = cmb[rows], None if sigma is None else sigma[rows]
    cmb = np.where(kept, cmb, 0)
    if not np.isfinite(cmb).all():
        raise CmbnetError(f"{name} gave NaN or infinity in the kept sky")
    if fields == "T":
        remove_mean(cmb, kept)
    else:
        cmb = with_level(cmb, observations.levels[:, rows], weights, kept, polarized=True)
    return replace(cleaned, cmb=cmb, kept=kept, sigma=sigma)
