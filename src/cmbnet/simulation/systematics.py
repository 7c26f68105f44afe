"""How the instrument that observes one sky of `sky=random` differs from its description."""

import math
from typing import NamedTuple

import numpy as np

from cmbnet.instrument.bands import Band
from cmbnet.instrument.noise import random_scan_pattern
from cmbnet.rng import generator
from cmbnet.sky.fields import truncated_normal
from cmbnet.sky.priors import LogUniform, Uniform

_PERFECT_SHARE = 0.25
_SIZE = Uniform(0.1, 1)  # of the other skies: it multiplies each σ below
_GAIN_SIGMA = {300: 0.003, 353: 0.01, 545: 0.04, 857: 0.05}  # by GHz: above 300 the CMB's dipole no longer calibrates
_FREQUENCY_SIGMA = 0.015
_FWHM_SIGMA = 0.01
_CUT_SIGMAS = 2.0
_FAINTEST_BEAM = 1e-8

_WHITE_SHARE = 1 / 3
_ELL_KNEE, _ALPHA = LogUniform(5, 60), Uniform(1, 2)  # of a sky, for the bands that have no knee of their own
_KNEE_FACTOR = LogUniform(0.5, 2)  # of each band


class BandErrors(NamedTuple):
    """A band's true gain, frequency and beam width, each over the stated one."""

    gain: float = 1.0
    frequency: float = 1.0
    fwhm: float = 1.0

    def window(self, optical_beam: np.ndarray) -> np.ndarray:
        """The factor per ℓ on the sky signal. It holds for smoothed maps too, as they assume the stated beam."""
        return self.gain * np.maximum(optical_beam, _FAINTEST_BEAM) ** (self.fwhm**2 - 1)


def band_errors(seed: int, split: str, index: int, band: Band) -> BandErrors:
    """Independent between bands, but for one overall size in each sky."""
    perfect, share = generator(seed, f"{split}/errors", index).random(2)
    if perfect < _PERFECT_SHARE:
        return BandErrors()
    gain = math.exp(np.interp(band.ghz, list(_GAIN_SIGMA), np.log(list(_GAIN_SIGMA.values()))))
    draws = truncated_normal(generator(seed, f"{split}/errors/{band.name}", index), 3, cut=_CUT_SIGMAS)
    return BandErrors(*(1 + _SIZE.quantile(share) * draws * [gain, _FREQUENCY_SIGMA, _FWHM_SIGMA]).tolist())


def one_over_f(seed: int, split: str, index: int, band: Band) -> tuple[float, float]:
    """A band's ℓ_knee, which is 0 for white noise, and its α."""
    white, knee, alpha = generator(seed, f"{split}/knee", index).random(3)
    factor = _KNEE_FACTOR.quantile(generator(seed, f"{split}/knee/{band.name}", index).random())
    knee, alpha = (band.ell_knee, band.alpha) if band.ell_knee else (_ELL_KNEE.quantile(knee), _ALPHA.quantile(alpha))
    return (0.0 if white < _WHITE_SHARE else factor * knee), alpha


def scan(seed: int, split: str, index: int, nside: int) -> np.ndarray:
    """The relative rms of the noise, which all bands share."""
    return random_scan_pattern(nside, generator(seed, f"{split}/scan", index))
