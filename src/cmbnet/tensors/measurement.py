"""A cleaned sky's B modes on one footprint, and a model of them: tensors, lensing, noise and what the Galaxy leaves.

The Galaxy's residual is a power law in ℓ times the local brightness of dust, and another times that of synchrotron,
each with a free amplitude. The CMB is alike everywhere, so that pattern tells the two apart as well as the shape does:
in the covariance of the largest modes, and above them through two windows, one on the faint sky and one on the bright.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from cmbnet.sphere.beams import gaussian_beam
from cmbnet.sphere.transforms import analysis, filter_alm
from cmbnet.tensors.fitting import Likelihood
from cmbnet.tensors.footprint import LMAX, NSIDE, Footprint, smoothed
from cmbnet.tensors.modes import Modes
from cmbnet.tensors.noise import noise_spectrum
from cmbnet.tensors.pseudo import PseudoSpectra
from cmbnet.tensors.recombination import PIVOT, Split
from cmbnet.tensors.theory import Theory

R, LENSING, RESIDUALS = 0, 1, slice(2, None)
"""The parameters: r, lensing's amplitude, and the residuals of dust and synchrotron in `RESIDUAL_UK2`."""
RESIDUAL_UK2 = 1e-6
_SHAPES = ((-2.3, 8.0), (-2.5, 6.0))
"""The slope of each residual's C_ℓ, and the ℓ below which it flattens, as a product of two red fields does."""
_RESIDUAL_SPREAD, _UNFORESEEN = 1.5, 0.05  # a residual's prior is this many times what is expected wide, and this more
_TRACER_ARCMIN = (0.0, 150.0)  # on smaller scales synchrotron is lost in noise
_PATTERN_DEG, _WEIGHT_DEG = 5.0, 8.0
_BRIGHT = 3.0  # times the median dust power: where the faint sky's window gives way to the bright sky's
_OFFSET_UK = 1.0  # of an unknown constant in Q and in U: far above the B modes, so as good as free
_LARGEST_MODES, _OFFSET_RIDGE = 40, 1e-3  # a constant is fitted without these, and only where they respond to it


class Measurement:
    """`cmb` is the cleaned sky, `tracers` dust's and synchrotron's coefficients, `pattern` the noise's anisotropy.

    `spectra` is the faint sky's estimator, whose bandpowers are the ones reported.
    """

    def __init__(
        self, cmb: Split, tracers: np.ndarray, pattern: np.ndarray | float, footprint: Footprint, theory: Theory
    ) -> None:
        self.footprint, self.theory, kept = footprint, theory.up_to(LMAX), footprint.kept
        self.modes = footprint.low[1]
        self.cmb = cmb = Split(self.levelled(cmb.total), self.levelled(cmb.noise))
        self.brightness = []
        """The local power of dust and of synchrotron, whose means in the window are one."""
        for alm, fwhm_arcmin in zip(tracers, _TRACER_ARCMIN, strict=True):
            power = np.square(footprint.maps(filter_alm(alm, gaussian_beam(fwhm_arcmin, LMAX)))).sum(axis=0)
            power = smoothed(power + 1e-30, kept, _PATTERN_DEG)
            self.brightness.append(power / np.average(power, weights=footprint.apodized**2))
        dust = smoothed(self.brightness[0], kept, _WEIGHT_DEG)
        faint = 1 / (1 + dust / (_BRIGHT * np.median(dust[kept])))
        self.spectra, self.bright_spectra = self._both = footprint.spectra(faint), footprint.spectra(1 - faint)

        self.maps = footprint.maps(np.stack([cmb.total, cmb.noise]))
        noisy = self.modes.modulated(pattern * footprint.variance)
        self.noise_cl = noise_spectrum(cmb.noise, self.maps[1], self.modes, noisy, self.spectra, footprint.variance)
        self.noise = noisy.covariance(self.noise_cl, self.noise_cl)
        """(mode, mode)."""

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
        seen = [spectra.mean_of(pattern) for pattern in self.brightness]
        return np.vstack([self.theory.tensor, self.theory.lensing, _residual_shapes() * np.c_[seen]])

    def likelihood(self, lensing_sigma: float, residuals: np.ndarray | None) -> Likelihood:
        """With errors for a sky of lensing alone: see `weighted_for`. The expected `residuals` set their priors."""
        modes, theory = self.modes, self.theory
        parts = [modes.covariance(None, theory.tensor), modes.covariance(None, theory.lensing)]
        for pattern, cl in zip(self.brightness, _residual_shapes(), strict=True):
            parts.append(modes.modulated(pattern).covariance(cl, cl))
        mean, sigma = np.array([0.0, 1, 0, 0]), np.array([np.inf, lensing_sigma, np.inf, np.inf])
        if residuals is not None:
            mean[RESIDUALS] = residuals / RESIDUAL_UK2
            sigma[RESIDUALS] = np.hypot(_RESIDUAL_SPREAD * mean[RESIDUALS], _UNFORESEEN)
        return Likelihood(
            modes=modes.measure(self.cmb.total)[:, None],
            fixed=self.noise + modes.covariance(theory.ee, None) + offsets(modes),
            parts=np.stack(parts),
            bandpowers=self.cross(self.maps),
            templates=np.hstack([self.shapes(each) @ each.windows[1, :, 1].T for each in self._both]),
            precision=self._precision(mean),
            prior_mean=mean,
            prior_precision=sigma**-2,
        )

    def weighted_for(self, likelihood: Likelihood, theta: np.ndarray) -> Likelihood:
        """The same with the bandpowers' errors of a sky that has these parameters.

        The residuals' priors widen to take them in, which done repeatedly gives those priors Cauchy's heavy tails.
        """
        prior, surprise = likelihood.prior_precision.copy(), (theta - likelihood.prior_mean)[RESIDUALS]
        prior[RESIDUALS] /= 1 + prior[RESIDUALS] * surprise**2
        return replace(likelihood, precision=self._precision(theta), prior_precision=prior)

    def _precision(self, theta: np.ndarray) -> np.ndarray:
        faint, bright = self._both
        own, other = (each.covariance(1, theta @ self.shapes(each), self.noise_cl) for each in self._both)
        shared = faint.covariance(1, theta @ self.shapes(faint), self.noise_cl, bright)
        return np.linalg.inv(np.block([[own, shared], [shared.T, other]]))


def offsets(modes: Modes) -> np.ndarray:
    """(mode, mode): the covariance that unknown zero levels of Q and U bring."""
    response = modes.measure(_constants()) * _OFFSET_UK
    return response.T @ response


@cache
def _constants() -> np.ndarray:
    """(Q or U, E or B, alm): 1 µK everywhere."""
    return analysis(np.eye(2, dtype=np.float32)[..., None].repeat(12 * NSIDE**2, axis=-1), LMAX, iterations=1)


def _residual_shapes() -> np.ndarray:
    ell = np.arange(LMAX + 1)
    return RESIDUAL_UK2 * np.stack([(np.hypot(ell, knee) / np.hypot(PIVOT, knee)) ** slope for slope, knee in _SHAPES])
