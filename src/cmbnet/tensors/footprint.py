"""The sky that r is measured on, and all that depends on nothing else."""

import math
from functools import cached_property, lru_cache

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.sky.theory import Theory
from cmbnet.spectra.weights import depth_weights
from cmbnet.sphere.beams import gaussian_beam
from cmbnet.sphere.masks import apodize
from cmbnet.sphere.ordering import regrade
from cmbnet.sphere.spectra_bins import Bins, Window
from cmbnet.sphere.transforms import filter_alm, synthesis
from cmbnet.tensors import modes
from cmbnet.tensors.modes import SPLIT, Modes, roll_off
from cmbnet.tensors.pseudo import PseudoSpectra

NSIDE, LMAX = 64, 191
"""Tensor modes fade by ℓ = 150, so r is measured at this resolution whatever the maps' own."""
BIN_WIDTH = 12
_BEAM_ARCMIN = 40.0
_TAPER_DEG = 3.0  # of the largest modes
_EDGE_DEG = (3.8, 1.2)  # of the window. With less, the fill of the cut leaks over 0.1% of lensing into BB
_LEAST_SKY = 0.003


class Footprint:
    """`kept`, the noise's relative `variance` and a `taper` are maps at `NSIDE`. r comes from `lmin` ≤ ℓ ≤ `lmax`."""

    def __init__(self, kept: np.ndarray, variance: np.ndarray, taper: np.ndarray, lmin: int, lmax: int) -> None:
        self.kept, self.variance, self.taper, self.lmin, self.lmax = kept, variance, taper, lmin, lmax
        self.weights = kept * taper * depth_weights(variance)
        self.beam = gaussian_beam(_BEAM_ARCMIN, LMAX, spin=2) * roll_off(lmax + 12, min(lmax + 48, LMAX + 1), LMAX)
        """What the working maps have. It ends below the band limit, so that no E mode is aliased into B."""
        try:
            self.window = Window(NSIDE, kept, 2, self.weights, _EDGE_DEG)
        except CmbnetError:
            raise CmbnetError("no part of the kept sky is 8° wide, as B modes need: give a wider mask") from None
        assert self.window.values is not None
        self.apodized = self.window.values
        if self.window.sky_fraction < _LEAST_SKY:
            raise CmbnetError(f"only {self.window.sky_fraction:.2%} of the sky is left once tapered: give a wider mask")
        width = BIN_WIDTH * math.ceil(0.25 / math.sqrt(self.window.sky_fraction))
        self._edges = np.r_[2, 2 + BIN_WIDTH, SPLIT : max(lmax + 2 - width, SPLIT + 1) : width, lmax + 1]
        self._first = max(int(np.searchsorted(self._edges, lmin)), 2)
        if self._first > self._edges.size - 2:
            raise CmbnetError(f"lmin={lmin} leaves no bin below ℓ = {lmax}, where tensor modes are measured: lower it")

    def within(self, kept: np.ndarray) -> Footprint:
        return Footprint(self.kept & kept, self.variance, self.taper, self.lmin, self.lmax)

    def maps(self, alm: np.ndarray) -> np.ndarray:
        """Working maps (..., Q or U, pixel) of a sky that has no beam."""
        return synthesis(filter_alm(alm, self.beam), NSIDE)

    def spectra(self, weights: np.ndarray) -> PseudoSpectra:
        """The estimator from `SPLIT` up, for working maps, with further `weights` on the sky."""
        bins = Bins(Window(NSIDE, self.kept, 2, self.weights * weights, _EDGE_DEG), self._edges)
        return PseudoSpectra(bins, self._edges, self._first, self.beam, self.variance)

    def noisy(self, some: Modes) -> Modes:
        """Their response to noise, whose variance may be uneven."""
        return some if np.ptp(self.variance[self.kept]) < 1e-3 else some.modulated(self.variance)

    @cached_property
    def low(self) -> tuple[Modes, Modes]:
        """All the modes below `SPLIT`, with some to spare, and the B modes among them."""
        weights = regrade(apodize(self.kept, _TAPER_DEG) * self.weights, modes.NSIDE)
        return _low_modes((weights / weights.max()).astype(np.float32).tobytes(), self.lmin)


@lru_cache(maxsize=3)
def _low_modes(weights: bytes, lmin: int) -> tuple[Modes, Modes]:
    """They take seconds, and every simulation of one survey has the same."""
    every = modes.cut_sky_modes(np.frombuffer(weights, np.float32))
    return every, modes.b_modes(every, Theory.planck_2018(LMAX).ee).between(lmin, SPLIT)
