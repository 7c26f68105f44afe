"""From checked band maps and their halves to B modes and r."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cmbnet.cleaners.protocol import Cleaner
from cmbnet.cleaners.running import Treatment, run_cleaner
from cmbnet.errors import CmbnetError
from cmbnet.ilc.nulling import nulled_halves
from cmbnet.observations import Observations
from cmbnet.sky.theory import Theory
from cmbnet.spectra.weights import smoothed
from cmbnet.sphere.transforms import filter_alm, nside_of, synthesis, truncate_alm
from cmbnet.tensors.bandpowers import joined
from cmbnet.tensors.bands import Deconvolution
from cmbnet.tensors.footprint import LMAX, Footprint
from cmbnet.tensors.given import Given
from cmbnet.tensors.inference import Fit, fit, upper_limit
from cmbnet.tensors.measurement import LENSING, Measurement
from cmbnet.tensors.modes import roll_off
from cmbnet.tensors.recombination import Recombination, Split
from cmbnet.tensors.result import BModes, MaskTest
from cmbnet.tensors.settings import Analysis
from cmbnet.tensors.sources import compact_residuals
from cmbnet.tensors.spectra import LargeScales, small_scale_lmax, small_scales

logger = logging.getLogger(__name__)

_HANDOVER = 24  # multipoles over which the recombined B modes give way to the cleaner's
_MASK_DEG = 10.0


@dataclass(frozen=True, eq=False)
class Cleaning:
    """All that was done to the maps and is linear, to be done alike to others, such as a simulation's components."""

    treatment: Treatment
    deconvolution: Deconvolution
    recombination: Recombination | None
    lmax: int

    def __call__(self, observations: Observations) -> np.ndarray:
        """(Q or U, pixel) at the target beam."""
        wanted = self.recombination.apply(self.deconvolution.bands(observations)) if self.recombination else None
        return self.merged(self.treatment(observations).cmb, wanted)

    def merged(self, cleaned: np.ndarray, wanted: np.ndarray | None) -> np.ndarray:
        """A cleaner's map, with the large-scale B modes of the `wanted` coefficients in place of its own."""
        if wanted is None:
            return cleaned
        change, beam = wanted - self.deconvolution.cleaned(cleaned), self.deconvolution.target_beam
        lmax = min(LMAX, beam.size - 1)
        window = np.outer([0, 1], beam[: lmax + 1] * roll_off(self.lmax + 1, self.lmax + _HANDOVER, lmax))
        return (
            cleaned + synthesis(filter_alm(truncate_alm(change, lmax), window), nside_of(cleaned))
        ) * self.deconvolution.kept


class Measured:
    """The `given` sky's large scales, and their `fit`. They are recombined, or else from the `cleaned` halves."""

    def __init__(
        self, given: Given, correction: np.ndarray | None, settings: Analysis, cleaned: Sequence[np.ndarray] = ()
    ) -> None:
        self.deconvolution = deconvolution = Deconvolution(given.whole, correction)
        self.footprint = deconvolution.footprint(given.variance, given.taper, settings.lmin)
        self.theory, self._settings = Theory.planck_2018(max(given.whole.lmax, LMAX)), settings
        bands = Split.of(*map(deconvolution.bands, given.halves))
        self.made = Recombination(bands, given.whole.instrument, self.footprint)
        self.own = Split.of(*map(deconvolution.cleaned, cleaned)) if cleaned else self.made.cmb
        cmb = self.made.cmb if settings.recombine else self.own
        self.compact, self.compact_count = compact_residuals(cmb.total, self.footprint)
        self.cmb = Split(cmb.total - self.compact, cmb.noise)
        self.measurement, self.fit = self.on(self.footprint)

    def on(self, footprint: Footprint) -> tuple[Measurement, Fit]:
        """The same cleaned sky on a part of its footprint."""
        measurement = Measurement(self.cmb, self.made, footprint, self.theory, recombined=self._settings.recombine)
        return measurement, fit(measurement, self._settings.lensing_sigma)

    def faintest(self, share: float) -> Footprint:
        """The sky with the least dust and synchrotron that holds this share of the footprint's weight."""
        kept, weights = self.footprint.kept, self.footprint.weights
        level = smoothed(np.log(np.sum(self.made.brightness, axis=0)), kept, _MASK_DEG)
        highest = np.quantile(level[kept], share, weights=weights[kept], method="inverted_cdf")
        return self.footprint.within(level < highest)


def analyse(cleaner: Cleaner, given: Given, settings: Analysis, *, calibrate: bool = True) -> BModes:
    """`bmodes` for maps that have been read."""
    whole, halves, variance, taper = given.whole, given.halves, given.variance, given.taper
    instrument = whole.instrument
    Deconvolution(whole, None).footprint(variance, taper, settings.lmin)  # what it refuses shouldn't wait for a cleaner
    logger.info("Cleaning %s bands %s with %s", instrument.name, ", ".join(whole.names), cleaner.name)
    outcome = run_cleaner(cleaner, whole, calibrate=calibrate)
    cleaned_halves = [outcome.apply(half).cmb for half in halves]

    logger.info("Measuring r")
    found = Measured(given, outcome.calibration.correction, settings, cleaned_halves)
    deconvolution, footprint, theory, own = found.deconvolution, found.footprint, found.theory, found.own
    cleaning = Cleaning(outcome.apply, deconvolution, found.made if settings.recombine else None, footprint.lmax)
    large = LargeScales(found.measurement, found.fit, Split(own.total - found.compact, own.noise))
    ee, bb = large.ee, large.bb
    if lmax := small_scale_lmax(deconvolution.target_beam, footprint.lmax + 1):
        logger.info("Measuring the bandpowers up to ℓ = %d", lmax)
        variance, taper = deconvolution.filled_in(variance), deconvolution.filled_in(taper)
        maps = halves[0].maps, halves[1].maps
        nulled = nulled_halves(*maps, instrument, whole.kept, calibration=outcome.calibration, variance=variance)
        assert nulled.weights is not None
        small = small_scales(
            cleaned_halves, nulled.halves, whole.kept, beam=deconvolution.target_beam, variance=variance,
            weights=taper * nulled.weights, start=footprint.lmax + 1, lmax=lmax, theory=theory,
        )  # fmt: skip
        ee, bb = ee + small[:1], bb + small[1:]

    masks = [_mask_test(found.fit, footprint)]
    for share in settings.mask_shares:
        try:
            smaller = found.faintest(share)
        except CmbnetError as error:
            logger.warning("There is no r on the faintest %.0f%% of the sky: %s", 100 * share, error)
            continue
        logger.info("Measuring r on the faintest %.0f%% of that sky", 100 * share)
        masks.append(_mask_test(found.on(smaller)[1], smaller))

    profile, (chi2, dof) = found.fit.profile(), found.fit.chi2()
    return BModes(
        r=found.fit.r, r_sigma=found.fit.r_sigma, r_upper_95=upper_limit(*profile),
        r_without_residual=found.fit.without_residual(), profile=profile, chi2=chi2, dof=dof,
        lensing=(float(found.fit.theta[LENSING]), float(found.fit.sigma[LENSING])), masks=tuple(masks),
        ee=joined(ee), bb=joined(bb), residual=large.residual, cleaner_bb=large.cleaner_bb, theory=theory,
        cmb=cleaning.merged(outcome.cleaned.cmb, found.cmb.total),
        halves=tuple(map(cleaning.merged, cleaned_halves, found.cmb.halves, strict=True)),
        kept=whole.kept, compact_count=found.compact_count, method=cleaner.name, instrument=instrument,
        pixel_window=whole.pixel_window, frame=whole.frame, settings=settings, calibration=outcome.calibration,
        apply=cleaning,
    )  # fmt: skip


def _mask_test(found: Fit, footprint: Footprint) -> MaskTest:
    return MaskTest(float(footprint.kept.mean()), found.r, found.r_sigma)
