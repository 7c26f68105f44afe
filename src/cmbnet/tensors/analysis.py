"""From checked band maps and their halves to B modes and r."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cmbnet.cleaners.protocol import Cleaner
from cmbnet.cleaners.running import Treatment, run_cleaner
from cmbnet.errors import CmbnetError
from cmbnet.ilc.nulling import nulled_halves
from cmbnet.instrument.bands import Instrument
from cmbnet.observations import Observations
from cmbnet.sphere.transforms import filter_alm, nside_of, synthesis, truncate_alm
from cmbnet.tensors.bandpowers import joined
from cmbnet.tensors.bands import Deconvolution
from cmbnet.tensors.footprint import LMAX, Footprint, depth_weights, smoothed
from cmbnet.tensors.inference import Fit, fit, upper_limit
from cmbnet.tensors.measurement import LENSING, Measurement
from cmbnet.tensors.modes import roll_off
from cmbnet.tensors.recombination import Recombination, Split
from cmbnet.tensors.result import BModes, MaskTest
from cmbnet.tensors.settings import Analysis
from cmbnet.tensors.sources import compact_residuals
from cmbnet.tensors.spectra import LargeScales, small_scale_lmax, small_scales
from cmbnet.tensors.theory import Theory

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
        return self.merged(self.treatment(observations).cmb, self.deconvolution.bands(observations))

    def merged(self, cleaned: np.ndarray, bands: np.ndarray, compact: np.ndarray | float = 0.0) -> np.ndarray:
        """A cleaner's map, with the large-scale B modes of the `bands` in place of its own, less `compact` ones."""
        own, beam = self.deconvolution.cleaned(cleaned), self.deconvolution.target_beam
        change = (self.recombination.apply(bands) if self.recombination else own) - compact - own
        lmax = min(LMAX, beam.size - 1)
        window = np.outer([0, 1], beam[: lmax + 1] * roll_off(self.lmax + 1, self.lmax + _HANDOVER, lmax))
        return (
            cleaned + synthesis(filter_alm(truncate_alm(change, lmax), window), nside_of(cleaned))
        ) * self.deconvolution.kept


class Measured:
    """The sky on one footprint: cleaned for r, unless the cleaner's `own` is to be used, and fitted."""

    def __init__(
        self, bands: Split, own: Split, instrument: Instrument, footprint: Footprint, theory: Theory, settings: Analysis
    ) -> None:
        made = Recombination(bands, instrument, footprint)
        self.recombination = made if settings.recombine else None
        cmb = Split(made.apply(bands.total), made.apply(bands.noise)) if settings.recombine else own
        self.compact, self.compact_count = compact_residuals(cmb.total, footprint)
        pattern = made.noise_pattern if settings.recombine else 1.0
        self.measurement = Measurement(
            Split(cmb.total - self.compact, cmb.noise), made.tracers, pattern, footprint, theory
        )
        self.fit = fit(
            self.measurement, settings.lensing_sigma, made.expected_residuals if settings.recombine else None
        )


def analyse(
    cleaner: Cleaner,
    whole: Observations,
    halves: Sequence[Observations],
    *,
    variance: np.ndarray,
    taper: np.ndarray,
    settings: Analysis,
    calibrate: bool = True,
) -> BModes:
    """`bmodes` for maps that have been read, and keep the same sky. `variance` and `taper` are at their Nside."""
    if len(whole.maps) < 3:
        raise CmbnetError("r needs three bands or more, to tell the CMB from both dust and synchrotron")
    instrument, theory = whole.instrument, Theory.planck_2018(max(whole.lmax, LMAX))
    Deconvolution(whole, None).footprint(variance, taper, settings.lmin)  # what it refuses shouldn't wait for a cleaner
    logger.info("Cleaning %s bands %s with %s", instrument.name, ", ".join(whole.names), cleaner.name)
    outcome = run_cleaner(cleaner, whole, calibrate=calibrate)
    cleaned_halves = [outcome.apply(half).cmb for half in halves]

    logger.info("Measuring r")
    deconvolution = Deconvolution(whole, outcome.calibration.correction)
    footprint = deconvolution.footprint(variance, taper, settings.lmin)
    half_bands = [deconvolution.bands(half) for half in halves]
    bands, own = Split.of(*half_bands), Split.of(*map(deconvolution.cleaned, cleaned_halves))
    found = Measured(bands, own, instrument, footprint, theory, settings)
    cleaning = Cleaning(outcome.apply, deconvolution, found.recombination, footprint.lmax)
    large = LargeScales(found.measurement, found.fit, Split(own.total - found.compact, own.noise))
    ee, bb = large.ee, large.bb
    if lmax := small_scale_lmax(deconvolution.target_beam, footprint.lmax + 1):
        logger.info("Measuring the bandpowers up to ℓ = %d", lmax)
        nulled = nulled_halves(halves[0].maps, halves[1].maps, instrument, whole.kept, calibration=outcome.calibration)
        variance, taper = deconvolution.filled_in(variance), deconvolution.filled_in(taper)
        small = small_scales(
            cleaned_halves, nulled, whole.kept, beam=deconvolution.target_beam, variance=variance,
            weights=depth_weights(variance, taper), start=footprint.lmax + 1, lmax=lmax, theory=theory,
        )  # fmt: skip
        ee, bb = ee + small[:1], bb + small[1:]

    masks = [_mask_test(found.fit, footprint)]
    for share in settings.mask_shares:
        try:
            smaller = footprint.within(_faintest(found.measurement, share))
        except CmbnetError as error:
            logger.warning("There is no r on the faintest %.0f%% of the sky: %s", 100 * share, error)
            continue
        logger.info("Measuring r on the faintest %.0f%% of that sky", 100 * share)
        masks.append(_mask_test(Measured(bands, own, instrument, smaller, theory, settings).fit, smaller))

    profile, (chi2, dof) = found.fit.profile(), found.fit.chi2()
    return BModes(
        r=found.fit.r, r_sigma=found.fit.r_sigma, r_upper_95=upper_limit(*profile),
        r_without_residual=found.fit.without_residual(), profile=profile, chi2=chi2, dof=dof,
        lensing=(float(found.fit.theta[LENSING]), float(found.fit.sigma[LENSING])), masks=tuple(masks),
        ee=joined(ee), bb=joined(bb), residual=large.residual, cleaner_bb=large.cleaner_bb, theory=theory,
        cmb=cleaning.merged(outcome.cleaned.cmb, deconvolution.bands(whole), found.compact),
        halves=tuple(cleaning.merged(*pair, found.compact) for pair in zip(cleaned_halves, half_bands, strict=True)),
        kept=whole.kept, compact_count=found.compact_count, method=cleaner.name, instrument=instrument,
        pixel_window=whole.pixel_window, frame=whole.frame, settings=settings, calibration=outcome.calibration,
        apply=cleaning, measurement=found.measurement,
    )  # fmt: skip


def _mask_test(found: Fit, footprint: Footprint) -> MaskTest:
    return MaskTest(float(footprint.kept.mean()), found.r, found.r_sigma)


def _faintest(measurement: Measurement, share: float) -> np.ndarray:
    """The sky with the least dust and synchrotron that holds this share of the footprint's weight."""
    kept, weights = measurement.footprint.kept, measurement.footprint.weights
    level = smoothed(np.log(np.sum(measurement.brightness, axis=0)), kept, _MASK_DEG)
    return level < np.quantile(level[kept], share, weights=weights[kept], method="inverted_cdf")
