"""The one path by which every method is scored."""

import time
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from cmbnet.cleaners.ilc import Ilc
from cmbnet.cleaners.protocol import Cleaned, Cleaner
from cmbnet.cleaners.running import Outcome, Prepared, prepared, run_cleaner, run_prepared
from cmbnet.errors import CmbnetError
from cmbnet.evaluation.pixels import PixelScores, Regions
from cmbnet.evaluation.spectra import RegionSpectra, SpectrumScores
from cmbnet.evaluation.trials import Trial
from cmbnet.ilc.combination import aliased_alike
from cmbnet.ilc.nulling import Nulled
from cmbnet.inference import Model
from cmbnet.metrics.moments import Moments
from cmbnet.observations import Observations

BOOSTED_POWER = 2.0
"""Of the test sky's own CMB. Training skies scatter by some 5%, so this is over 30% above any of them."""


class Bands:
    """A test sky's band maps plus `added`. cmbnet's harmonic cleaners share their calibration and transforms."""

    def __init__(self, trial: Trial, added: np.ndarray | float = 0.0) -> None:
        self._sky, self._added = trial.observations, added

    def clean(self, cleaner: Cleaner) -> tuple[Outcome, float]:
        """The outcome, and the seconds that it would have taken alone."""
        if isinstance(cleaner, Ilc | Model) and cleaner.harmonic:
            (ready, seconds), start = self._shared, time.perf_counter()
            outcome = run_prepared(cleaner, ready)
        else:
            seconds, start = 0.0, time.perf_counter()
            outcome = run_cleaner(cleaner, self._copy())
        if left_out := np.count_nonzero(self._sky.kept & ~outcome.cleaned.kept):
            raise CmbnetError(
                f"{cleaner.name} left out {left_out} pixels, and all methods are scored on the same sky: "
                "clean all of observations.kept, or hide those pixels with mask="
            )
        return outcome, seconds + time.perf_counter() - start

    @cached_property
    def _shared(self) -> tuple[Prepared, float]:
        start = time.perf_counter()
        ready = prepared(self._copy(), harmonic=True)
        if not aliased_alike(ready.observations):
            _ = ready.observations.alm  # made now, so that its time counts for every method
        return ready, time.perf_counter() - start

    def _copy(self) -> Observations:
        """With arrays of its own, so that a method that works in place can't change the others' scores."""
        return replace(self._sky, maps=self._sky.maps + self._added, kept=self._sky.kept.copy())


class Scorer:
    """Runs one cleaner on test skies and gathers its errors."""

    def __init__(self, cleaner: Cleaner, fields: str, regions: Regions, spectra: dict[str, RegionSpectra]) -> None:
        self.name = cleaner.name
        self._cleaner = cleaner
        self._pixels = PixelScores(regions, fields)
        self._spectra = {key: SpectrumScores(region) for key, region in spectra.items()}
        self._seconds = Moments()

    def score(self, trial: Trial, bands: Bands) -> tuple[Outcome, np.ndarray]:
        """Clean the sky's `bands`; return the outcome, and its residual without monopole and dipole."""
        outcome, seconds = bands.clean(self._cleaner)
        self._seconds.add(seconds)
        residual = self._pixels.add(outcome.cleaned, trial.truth)
        for key, scores in self._spectra.items():
            scores.add(trial.spectra[key], residual)
        return outcome, residual

    def score_transfer(self, trial: Trial, reversed_cmb: Bands, cleaned: Cleaned) -> None:
        """Clean the sky again with its CMB reversed.

        Foregrounds and noise drop out of the difference from `cleaned`, and with them the chance correlations that
        swamp a plain cross-spectrum at low ℓ.
        """
        self._add_transfer("transfer", trial, (cleaned.cmb - reversed_cmb.clean(self._cleaner)[0].cleaned.cmb) / 2)

    def score_boosted_transfer(self, trial: Trial, cmb: np.ndarray) -> None:
        """The same for a brighter `cmb` in the bands, which a network that has learnt the spectrum would shrink."""
        gain = BOOSTED_POWER**0.5
        plus, minus = (Bands(trial, (sign * gain - 1) * cmb).clean(self._cleaner)[0].cleaned.cmb for sign in (1, -1))
        self._add_transfer("boosted_transfer", trial, (plus - minus) / (2 * gain))

    def score_halves(self, trial: Trial, outcome: Outcome, halves: list[np.ndarray], nulled: Nulled) -> None:
        """Clean two splits' band maps as `predict` does, and cross them with each other and with any `nulled` ones."""
        residuals = [outcome.apply(replace(trial.observations, maps=half)).cmb - trial.truth for half in halves]
        for key, scores in self._spectra.items():
            scores.add_halves(trial.spectra[key], residuals)
            if nulled.halves:
                scores.add_nulled(trial.spectra[key], trial.truth, residuals, nulled)

    def summary(self) -> dict[str, Any]:
        spectra = {key: scores.summary() for key, scores in self._spectra.items()}
        return {
            **self._pixels.summary(),
            "spectrum_mse_uk4": next(iter(spectra["kept"].values()))["mse_uk4"],
            "seconds_per_sky": self._seconds.mean,
            "spectra": spectra,
        }

    def _add_transfer(self, name: str, trial: Trial, recovered: np.ndarray) -> None:
        for key, scores in self._spectra.items():
            scores.add_transfer(name, trial.spectra[key], recovered - trial.truth)
