"""The one path by which every method is scored."""

import time
from typing import Any

import numpy as np

from cmbnet.cleaners.protocol import Cleaned
from cmbnet.errors import CmbnetError
from cmbnet.evaluation.methods import Method
from cmbnet.evaluation.pixels import PixelScores, Regions
from cmbnet.evaluation.spectra import SpectrumScores, View
from cmbnet.metrics.moments import Moments

BOOSTED_POWER = 2.0
"""Of the test sky's own CMB. Training skies scatter by some 5%, so this is over 30% above any of them."""


class Trial:
    """One test sky: its noisy band maps, and its true (field, pixel) CMB, which is transformed once for all methods."""

    def __init__(self, maps: np.ndarray, truth: np.ndarray, views: dict[str, View]) -> None:
        self.maps = maps
        self.truth = truth
        self.spectra = {name: view.truth(truth) for name, view in views.items()}


class Scorer:
    """Runs one method on test skies and gathers its errors."""

    def __init__(self, name: str, method: Method, fields: str, regions: Regions, views: dict[str, View]) -> None:
        self.name = name
        self._method = method
        self._pixels = PixelScores(regions, fields)
        self._spectra = {key: SpectrumScores(view) for key, view in views.items()}
        self._seconds = Moments()

    def score(self, trial: Trial) -> tuple[Cleaned, np.ndarray]:
        """Clean the sky; return the result, and its residual without monopole and dipole."""
        start = time.perf_counter()
        cleaned = self._clean(trial.maps)
        self._seconds.add(time.perf_counter() - start)
        residual = self._pixels.add(cleaned, trial.truth)
        for key, scores in self._spectra.items():
            scores.add(trial.spectra[key], residual)
        return cleaned, residual

    def score_response(self, trial: Trial, cmb: np.ndarray, cleaned: Cleaned) -> None:
        """Clean the sky again with its CMB, `cmb` in the bands, reversed.

        Foregrounds and noise drop out of the difference from `cleaned`, and with them the chance correlations that
        swamp a plain cross-spectrum at low ℓ.
        """
        self._add_response("transfer", trial, (cleaned.cmb - self._clean(trial.maps - 2 * cmb).cmb) / 2)

    def score_boosted_response(self, trial: Trial, cmb: np.ndarray) -> None:
        """The same for a brighter CMB, which a network that has learnt the spectrum would shrink."""
        gain = BOOSTED_POWER**0.5
        plus, minus = (self._clean(trial.maps + (sign * gain - 1) * cmb).cmb for sign in (1, -1))
        self._add_response("boosted_transfer", trial, (plus - minus) / (2 * gain))

    def score_halves(self, trial: Trial, halves: list[np.ndarray], nulled: list[np.ndarray]) -> None:
        """Clean the band maps of two splits, and cross them with each other and with any `nulled` ones."""
        residuals = [self._clean(half).cmb - trial.truth for half in halves]
        for key, scores in self._spectra.items():
            scores.add_halves(trial.spectra[key], residuals, [half - trial.truth for half in nulled])

    def summary(self) -> dict[str, Any]:
        spectra = {key: scores.summary() for key, scores in self._spectra.items()}
        return {
            **self._pixels.summary(),
            "spectrum_mse_uk4": next(iter(spectra["kept"].values()))["mse_uk4"],
            "seconds_per_sky": self._seconds.mean,
            "spectra": spectra,
        }

    def _add_response(self, name: str, trial: Trial, response: np.ndarray) -> None:
        for key, scores in self._spectra.items():
            scores.add_response(name, trial.spectra[key], response - trial.truth)

    def _clean(self, maps: np.ndarray) -> Cleaned:
        cleaned = self._method(maps)
        if not np.isfinite(cleaned.cmb).all():
            raise CmbnetError(f"{self.name} gave NaN or infinity on a test sky, so it can't be scored")
        return cleaned
