"""The ways in which a band's response to the CMB can be off, and how much of each the maps show."""

import itertools
from dataclasses import dataclass

import numpy as np

from cmbnet.calibration.likelihood import Likelihood
from cmbnet.calibration.zones import Zones
from cmbnet.observations.channels import Channels

GAIN, WIDTH, SHAPE = range(3)
"""The kinds of error: a constant; a fractional error in the FWHM; anything else that is smooth in ln ℓ."""
WIDE = (0.05, 0.2, 0.0)
"""The rms of each kind in a prior that leaves the measurement to the data."""

_GAIN_RMS = (0, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1)
_WIDTH_RMS = (0, 3e-3, 0.01, 0.03, 0.1)
_SHAPE_RMS = (1e-3, 3e-3, 0.01)
_EVIDENCE = 3.0  # in ln of the Bayes factor, for correcting at all and again for correcting a shape
_FAINTEST_BEAM = 0.01  # a band is only noise beyond this, so its correction stops growing


@dataclass(frozen=True, eq=False)
class Coefficients:
    """Each (term, band) coefficient of `ResponseModel.terms`, and their (term, band, term, band) covariance."""

    mean: np.ndarray
    covariance: np.ndarray

    def relative(self, term: int, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(band,): one term less its weighted mean over the bands, and the error of that."""
        contrast = np.eye(weights.size) - weights / weights.sum()
        variance = np.diag(contrast @ self.covariance[term, :, term] @ contrast.T)
        return contrast @ self.mean[term], np.sqrt(np.maximum(variance, 0))


class ResponseModel:
    """A band's response over the stated one is one plus a sum of `terms` (term, band, ℓ), each of one of the kinds."""

    def __init__(self, zones: Zones, channels: Channels, beams: np.ndarray) -> None:
        ell = np.arange(beams.shape[1])
        measured = ell[: zones.weights.shape[1]]
        self.reference = channels.reference
        self.centres = zones.weights @ measured
        """The mean ℓ of each range."""
        knots = np.log(self.centres[::-1])
        hats = [np.interp(np.log(np.maximum(ell, 1)), knots, one[::-1]) for one in np.eye(knots.size)]
        by_width = 2 * np.log(np.maximum(beams, _FAINTEST_BEAM))  # ∂ ln B / ∂ ln FWHM of a Gaussian
        self.terms = np.stack(np.broadcast_arrays(np.ones(ell.size), by_width, *hats))
        self._kinds = np.array([GAIN, WIDTH, *[SHAPE] * len(hats)])

        # How each coefficient leaks CMB into each channel in each range.
        difference = np.eye(len(beams))[channels.others] - np.eye(len(beams))[channels.reference]
        seen = (zones.weights[:, None] * channels.share[1:]) @ self.terms[..., measured].reshape(-1, measured.size).T
        design = seen.reshape(*seen.shape[:2], len(self.terms), -1) * difference[:, None]
        self._design = design.reshape(-1, *design.shape[2:])
        parts = (self._design[:, self._kinds == kind].reshape(len(self._design), -1) for kind in range(3))
        self._unit_priors = np.stack([part @ part.T for part in parts])

    def prior(self, rms: tuple[float, ...] | np.ndarray) -> np.ndarray:
        """The covariance of the leaks, if each band's errors of each kind have this (..., kind) rms."""
        return np.tensordot(np.square(rms), self._unit_priors, 1)

    def estimate(self, likelihood: Likelihood, rms: tuple[float, ...]) -> Coefficients:
        """The posterior under that prior."""
        prior, shape = self.prior(rms), self._design.shape[1:]
        variance = np.repeat(np.square(rms)[self._kinds], shape[1])
        with_leaks = self._design.reshape(len(prior), -1) * variance
        covariance = np.diag(variance) - likelihood.explained(with_leaks, prior)
        return Coefficients((likelihood.posterior(prior)[1] @ with_leaks).reshape(shape), covariance.reshape(shape * 2))

    def likeliest_rms(self, likelihood: Likelihood) -> tuple[float, ...] | None:
        """The prior that the maps favour, or None if they show no error: a needless correction would only add noise."""
        choices = np.array(list(itertools.product(_GAIN_RMS, _WIDTH_RMS, [0.0])))
        evidence = likelihood.posterior(self.prior(choices))[0]
        best = choices[evidence.argmax()]
        shaped = best + np.outer(_SHAPE_RMS, [0, 0, 1])
        shaped_evidence = likelihood.posterior(self.prior(shaped))[0]
        if shaped_evidence.max() > evidence.max() + _EVIDENCE:
            return tuple(shaped[shaped_evidence.argmax()])
        return tuple(best) if evidence.max() > _EVIDENCE else None

    def response(self, estimate: Coefficients) -> np.ndarray:
        """(band, ℓ). A leak is a ratio to the reference band, so gains combine exactly by this product."""
        gains = estimate.mean[0]
        constant = (1 + gains - gains[self.reference]) * (1 + gains[self.reference])
        return constant[:, None] * np.exp(np.einsum("tb,tbl->bl", estimate.mean[1:], self.terms[1:]))
