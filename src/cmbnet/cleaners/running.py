"""What is done before and after every cleaner, whoever calls it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cmbnet.calibration import Calibration, measure
from cmbnet.cleaners.protocol import Cleaned, Cleaner, Fitted
from cmbnet.cleaners.spectra import null_responses
from cmbnet.errors import CmbnetError
from cmbnet.ilc.combination import require_room
from cmbnet.ilc.levels import level_weights, with_level
from cmbnet.observations import Observations
from cmbnet.observations.dipole import dipole_map, without_dipole
from cmbnet.sphere.arrays import as_maps
from cmbnet.sphere.levels import remove_mean


@dataclass(frozen=True, eq=False)
class Treatment:
    """All that was done to one set of maps, to be done alike to others: a half mission's, or a simulation's."""

    name: str
    component: str
    harmonic: bool
    dipole_removed: bool
    correction: np.ndarray | None
    uncertainty: float
    combine: Callable[[Observations], Cleaned]
    level_weights: np.ndarray

    def __call__(self, other: Observations) -> Cleaned:
        other = other.band_limited() if self.harmonic else replace(other)
        other = without_dipole(other) if self.dipole_removed else other
        other = calibrated(other, Calibration(None, self.correction, self.uncertainty), harmonic=self.harmonic)
        return self.finished(self.combine(other), other)

    def finished(self, cleaned: Cleaned, observations: Observations) -> Cleaned:
        """The CMB in T gets a mean of zero, and in Q and U the level that the bands show."""
        fields, kept = observations.fields, cleaned.kept & observations.kept
        if self.component != "cmb":  # the other components' cleaners are cmbnet's, and set their own levels
            return replace(cleaned, cmb=np.where(kept, cleaned.cmb, 0), kept=kept)
        rows = [0] if fields == "T" else ["QU".index(field) for field in fields]
        cmb = np.atleast_2d(as_maps(cleaned.cmb, name=f"the maps that {self.name} gave"))
        if cmb.shape not in (observations.maps.shape[1:], needed := (len(rows), kept.size)):
            raise CmbnetError(f"{self.name} gave maps of shape {cmb.shape}, where {fields} needs {needed}")
        sigma = cleaned.sigma if cleaned.sigma is None else np.atleast_2d(cleaned.sigma)
        if len(cmb) > len(rows):
            cmb, sigma = cmb[rows], None if sigma is None else sigma[rows]
        cmb = np.where(kept, cmb, 0)
        if not np.isfinite(cmb).all():
            raise CmbnetError(f"{self.name} gave NaN or infinity in the kept sky")
        if fields == "T":
            remove_mean(cmb, kept)
        else:
            cmb = with_level(cmb, observations.levels[:, rows], self.level_weights, kept, polarized=True)
        return replace(cleaned, cmb=cmb, kept=kept, sigma=sigma)


@dataclass(frozen=True, eq=False)
class Outcome:
    """A cleaner's finished result, with one row for each of the observations' fields, and how it came about."""

    cleaned: Cleaned
    calibration: Calibration
    apply: Treatment
    """Calibrates and combines other maps of the same sky alike."""
    has_weights: bool
    """Whether it does so with the same weights, and not by a fit of their own."""

    @property
    def dipole_removed(self) -> bool:
        return self.apply.dipole_removed


class Prepared(NamedTuple):
    """Maps without a solar dipole and with calibrated bands, which keep their transforms."""

    observations: Observations
    calibration: Calibration


def run_cleaner(cleaner: Cleaner, observations: Observations, *, calibrate: bool = True) -> Outcome:
    """Take out any solar dipole, calibrate the bands, clean them, and give the result its zero level."""
    harmonic = getattr(cleaner, "harmonic", False)
    return run_prepared(cleaner, prepared(observations, harmonic=harmonic, calibrate=calibrate))


def prepared(observations: Observations, *, harmonic: bool, calibrate: bool = True) -> Prepared:
    """The first half of `run_cleaner`, which cleaners that are alike in being `harmonic` or not can share."""
    n_ell = observations.lmax + 1
    # A copy, so that the transforms that it keeps, which are most of the memory, end with the result.
    observations = observations.band_limited() if harmonic else replace(observations)
    require_room(len(observations.maps), observations.maps.shape[1], observations.nside, lmax=observations.lmax)
    observations = without_dipole(observations)
    calibration = measure(observations) if calibrate else Calibration()
    if (found := calibration.correction) is not None:
        calibration = replace(calibration, correction=np.pad(found, ((0, 0), (0, n_ell - found.shape[1])), "edge"))
    return Prepared(calibrated(observations, calibration, harmonic=harmonic), calibration)


def run_prepared(cleaner: Cleaner, ready: Prepared) -> Outcome:
    """The second half."""
    harmonic, component = getattr(cleaner, "harmonic", False), getattr(cleaner, "component", "cmb")
    observations, calibration = ready
    fitted = cleaner.fit(observations)
    if not isinstance(fitted, Fitted):
        raise CmbnetError(f"{cleaner.name}'s fit gave a {type(fitted).__name__}: return Fitted(Cleaned(cmb, kept))")
    levels = np.zeros(len(observations.maps))
    if component == "cmb" and observations.fields != "T":
        levels = level_weights(observations, null_responses(observations.instrument, getattr(cleaner, "deproject", ())))
    treatment = Treatment(
        cleaner.name, component, harmonic, observations.dipoles is not None, calibration.correction,
        calibration.uncertainty, fitted.apply or (lambda other: cleaner.fit(other).cleaned), levels,
    )  # fmt: skip
    return Outcome(treatment.finished(fitted.cleaned, observations), calibration, treatment, bool(fitted.apply))


def calibrated(observations: Observations, calibration: Calibration, *, harmonic: bool) -> Observations:
    """A `harmonic` cleaner is told the beams that the maps have, which spares correcting and transforming them."""
    if not harmonic or calibration.correction is None:
        return calibration.applied(observations)
    if observations.dipoles is not None:
        # The nominal dipole was taken out, of a copy of the maps, and each band had seen it with its gain.
        for band, gain, dipole in zip(
            observations.maps, calibration.correction[:, 1], observations.dipoles, strict=True
        ):
            band -= dipole_map((gain - 1) * dipole, observations.nside)
        observations = replace(observations)
    beams = observations.beams * calibration.correction[:, : observations.lmax + 1]
    return observations.with_beams(beams, calibration.uncertainty)
