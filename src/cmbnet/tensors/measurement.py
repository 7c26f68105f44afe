"""A cleaned sky's B modes on one footprint, and a model of them: tensors, lensing, noise and what foregrounds leave.

The residual is a power law in ℓ times the local brightness of dust, another times that of synchrotron, and the flat
spectrum of faint sources. The CMB is alike everywhere, so that pattern tells the two apart as well as the shape does:
in the covariance of the largest modes, and above them through two windows, one on the faint sky and one on the bright.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from cmbnet.sky.theory import Theory
from cmbnet.spectra.weights import smoothed
from cmbnet.sphere.transforms import analysis
from cmbnet.tensors.fitting import Likelihood
from cmbnet.tensors.footprint import LMAX, NSIDE, Footprint
from cmbnet.tensors.modes import Modes
from cmbnet.tensors.noise import noise_spectrum
from cmbnet.tensors.pseudo import PseudoSpectra
from cmbnet.tensors.recombination import PIVOT, Recombination, Split, residual_shapes

R, LENSING, RESIDUALS = 0, 1, slice(2, None)
"""The parameters: r, lensing's amplitude, and the residuals of dust, synchrotron and sources in `RESIDUAL_UK2`."""
RESIDUAL_UK2 = 1e-6
_SOURCES, _SOURCES_ERROR = 1.3, 0.5  # over the power that one spectrum for all would give, as in `sky=random`
_UNFORESEEN = 0.015  # widens the Galaxy's priors
_SYNCHROTRON_SLOPE = -2.8
_WEIGHT_DEG = 8.0
_BRIGHT = 2.0  # times the median dust power: where the faint sky's window gives way to the bright sky's
_OFFSET_UK = 1.0  # of an unknown constant in Q and in U: far above the B modes, so as good as free
_LARGEST_MODES, _OFFSET_RIDGE = 40, 1e-3  # a constant is fitted without these, and only where they respond to it


class Measurement:
    """`cmb` is the cleaned sky. If it isn't `made.cmb`, or that less some sources, it is not `recombined`.

    `spectra` is the faint sky's estimator, whose bandpowers are the ones reported.
    """

    def __init__(
        self, cmb: Split, made: Recombination, footprint: Footprint, theory: Theory, *, recombined: bool
    ) -> None:
        self._recombined = recombined
        self.footprint, self.theory, self._made, kept = footprint, theory.up_to(LMAX), made, footprint.kept
        self.modes = footprint.low[1]
        self.cmb = cmb = Split(self.levelled(cmb.total), self.levelled(cmb.noise))
        dust = smoothed(made.brightness[0], kept, _WEIGHT_DEG)
        faint = 1 / (1 + (dust / (_BRIGHT * np.median(dust[kept]))) ** 2)
        self.spectra, self.bright_spectra = self._both = [footprint.spectra(np.sqrt(w)) for w in (faint, 1 - faint)]

        self.maps = footprint.maps(np.stack([cmb.total, cmb.noise]))
        noisy = footprint.noisy(self.modes)
        everywhere = footprint.spectra(np.ones(kept.size))
        patterns = self.modes.measure(made.largest_noise) * recombined
        known = patterns.T @ patterns
        self.noise_cl = noise_spectrum(
            self.modes.measure(cmb.noise), noisy, known, self.maps[1], everywhere, footprint.variance
        )
        self.noise = noisy.covariance(self.noise_cl, self.noise_cl) + known
        """(mode, mode)."""
        ratios = [each.dl(self.maps[1])[1] / (each.windows[1, :, 1] @ self.noise_cl) for each in self._both]
        factors = np.mean(ratios, axis=1) / [each.mean_of(footprint.variance) for each in self._both]
        self.window_noises = factors[:, None] * self.noise_cl
        """(faint or bright, ℓ). The bright sky is the noisier, as more is subtracted there."""

    def levelled(self, alm: np.ndarray) -> np.ndarray:
        """A sky less the constant in U that its B modes show. A constant's B modes reach small scales at the poles."""
        constant = _constants()[1]
        response, seen = self.modes.measure(np.stack([constant, alm]))[:, _LARGEST_MODES:]
        return alm - constant * float(response @ seen / (response @ response + _OFFSET_RIDGE))

    def cross(self, maps: np.ndarray) -> np.ndarray:
        """The halves' BB in both windows, from working maps of their mean and of half their difference."""
        return np.concatenate([each.dl(maps[0])[1] - each.dl(maps[1])[1] for each in self._both])

    def shapes(self, spectra: PseudoSpectra) -> np.ndarray:
        """(parameter, ℓ): the BB that these bandpowers see of one unit of each."""
        seen = [spectra.mean_of(pattern) for pattern in self._made.brightness]
        return np.vstack(
            [self.theory.tensor, self.theory.lensing, RESIDUAL_UK2 * residual_shapes() * np.c_[[*seen, 1]]]
        )

    def likelihood(self, lensing_sigma: float) -> Likelihood:
        """With errors for a sky of lensing alone: see `weighted_for`."""
        modes, theory = self.modes, self.theory
        parts = [modes.covariance(None, theory.tensor), modes.covariance(None, theory.lensing)]
        responses = [*(modes.modulated(pattern) for pattern in self._made.brightness), modes]
        parts += [each.covariance(cl, cl) for each, cl in zip(responses, RESIDUAL_UK2 * residual_shapes(), strict=True)]
        sources, error = self._sources()
        expected = np.r_[self._made.expected_residuals, _SOURCES * sources] / RESIDUAL_UK2
        errors = np.r_[self._made.residual_errors, _SOURCES_ERROR * sources] / RESIDUAL_UK2
        spread = np.hypot(errors, [_UNFORESEEN, _UNFORESEEN, error / RESIDUAL_UK2 + 1e-6])
        mean, sigma = np.r_[0, 1, expected], np.r_[np.inf, lensing_sigma, spread]
        doubtful = modes.measure(self._made.doubtful) * self._recombined
        if not self._recombined:  # nothing predicts how much of the Galaxy another cleaner leaves
            sigma[RESIDUALS][:2] = np.inf
        return Likelihood(
            modes=modes.measure(self.cmb.total)[:, None],
            fixed=self.noise + modes.covariance(theory.ee, None) + offsets(modes) + doubtful.T @ doubtful,
            parts=np.stack(parts),
            bandpowers=self.cross(self.maps),
            templates=np.hstack([self.shapes(each) @ each.windows[1, :, 1].T for each in self._both]),
            precision=self._precision(mean.clip(0)),
            prior_mean=mean,
            prior_precision=sigma**-2,
        )

    def weighted_for(self, likelihood: Likelihood, theta: np.ndarray) -> Likelihood:
        """The same with the bandpowers' errors of a sky that has these parameters.

        A residual's prior widens to take in a higher value. Done repeatedly, that gives it Cauchy's heavy tail.
        """
        prior, surprise = likelihood.prior_precision.copy(), (theta - likelihood.prior_mean)[RESIDUALS].clip(0)
        prior[RESIDUALS] /= 1 + prior[RESIDUALS] * surprise**2
        return replace(likelihood, precision=self._precision(theta), prior_precision=prior)

    def _sources(self) -> tuple[float, float]:
        """The C_ℓ in µK² that faint radio sources leave, and its error.

        They are in synchrotron's tracer too, so they are the flat part of its cross-spectrum with the cleaned sky.
        """
        spectra, made = self.spectra, self._made
        tracer = self.footprint.maps(np.stack([made.tracers.total[1], made.tracers.noise[1]])) * made.source_ratio
        cross = (spectra.dl(self.maps[0], tracer[0]) - spectra.dl(self.maps[1], tracer[1]))[1]
        windows, total = spectra.windows[1, :, 1], self.theory.lensing + self.noise_cl
        power_ratio = np.abs(spectra.dl(tracer[0])[1]) / (windows @ total)
        variance = spectra.covariance(1, total, 0 * total).diagonal() / 2 * power_ratio
        design = windows @ (np.arange(LMAX + 1).clip(1)[:, None] / PIVOT) ** [0, _SYNCHROTRON_SLOPE]
        weighted = design.T / (variance + 1e-40)
        covariance = np.linalg.pinv(weighted @ design)
        return float(covariance[0] @ weighted @ cross), float(np.sqrt(covariance[0, 0]))

    def _precision(self, theta: np.ndarray) -> np.ndarray:
        faint, bright = self._both
        noises = self.window_noises
        own, other = (
            each.covariance(1, theta @ self.shapes(each), n) for each, n in zip(self._both, noises, strict=True)
        )
        shared = faint.covariance(1, theta @ self.shapes(faint), noises.min(axis=0), bright)
        return np.linalg.inv(np.block([[own, shared], [shared.T, other]]))


def offsets(modes: Modes) -> np.ndarray:
    """(mode, mode): the covariance that unknown zero levels of Q and U bring."""
    response = modes.measure(_constants()) * _OFFSET_UK
    return response.T @ response


@cache
def _constants() -> np.ndarray:
    """(Q or U, E or B, alm): 1 µK everywhere."""
    return analysis(np.eye(2, dtype=np.float32)[..., None].repeat(12 * NSIDE**2, axis=-1), LMAX, iterations=1)
