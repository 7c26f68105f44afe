"""From band maps on a cut sky to the coefficients that the rest of the package works on."""

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.ilc.levels import level_weights
from cmbnet.observations import Observations
from cmbnet.sphere.beams import pixel_window
from cmbnet.sphere.holes import fill_cut, hole_sizes
from cmbnet.sphere.ordering import regrade
from cmbnet.sphere.transforms import analysis, filter_alm, truncate_alm
from cmbnet.tensors.footprint import BIN_WIDTH, LMAX, NSIDE, Footprint
from cmbnet.tensors.modes import SPLIT
from cmbnet.units import pixel_arcmin

_TENSOR_LMAX = 145
_FAINTEST_BEAM = 0.05
_HOLE_DEG2 = 3.5  # holes up to this size are filled. A larger one would lose B modes that matter, so it is tapered


class Deconvolution:
    """Fills the cut of maps like `observations`, and takes out their beams, calibration and pixel window."""

    def __init__(self, observations: Observations, correction: np.ndarray | None) -> None:
        self.kept, nside = observations.kept, observations.nside
        self._lmax = min(LMAX, observations.lmax)
        pixel = pixel_window(nside, observations.lmax, spin=2) if observations.pixel_window else 1.0
        self.target_beam = observations.target_beam * pixel
        """Of a cleaned map, to its own band limit."""
        self._beams = (observations.beams * pixel * (1 if correction is None else correction))[:, : self._lmax + 1]
        largest = _HOLE_DEG2 / (pixel_arcmin(nside) / 60) ** 2
        self._holes = ~self.kept if self.kept.all() else hole_sizes(self.kept, max(largest, 1)) > 0
        # The sky's own mean is best left in, as taking it out makes false B modes. An instrument's offsets go.
        self._levelled = level_weights(observations).sum() < 0.5

    def footprint(self, variance: np.ndarray, taper: np.ndarray, lmin: int) -> Footprint:
        """Where and up to which ℓ these maps can measure r. The arguments are at the maps' Nside."""
        widest = np.minimum(self._beams.min(axis=0), self.target_beam[: self._lmax + 1])
        reach = min(_TENSOR_LMAX, int(np.count_nonzero(widest[2:] > _FAINTEST_BEAM)), round(0.7 * (self._lmax + 1)))
        lmax = reach - (reach - 1) % BIN_WIDTH
        if lmax < SPLIT + 2 * BIN_WIDTH - 1:
            raise CmbnetError(
                f"the maps resolve only ℓ ≤ {reach}, and r needs {SPLIT + 2 * BIN_WIDTH}: "
                "give them at Nside 32 or more, and leave out any band whose beam is over 5°"
            )
        variance, taper = (regrade(self.filled_in(each), NSIDE) for each in (variance, taper))
        return Footprint(regrade(self.kept | self._holes, NSIDE), variance, taper, lmin, lmax)

    def filled_in(self, weights: np.ndarray) -> np.ndarray:
        """A map of weights, continued smoothly into the cut."""
        return fill_cut(np.where(self.kept, weights, 0).astype(float)[None], self.kept)[0]

    def bands(self, observations: Observations) -> np.ndarray:
        """(band, E or B, alm) up to `LMAX`."""
        offsets = observations.levels[..., None] * self._levelled
        return np.stack(
            [self._alm(m - o, beam) for m, o, beam in zip(observations.maps, offsets, self._beams, strict=True)]
        )

    def cleaned(self, maps: np.ndarray) -> np.ndarray:
        """(E or B, alm) up to `LMAX`, of a cleaned (Q or U, pixel) map."""
        return self._alm(maps, self.target_beam[: self._lmax + 1])

    def _alm(self, maps: np.ndarray, beam: np.ndarray) -> np.ndarray:
        filled = fill_cut(maps.astype(np.float32, copy=False), self.kept, self._holes)
        alm = analysis(filled, self._lmax, iterations=2 if filled.shape[-1] <= 12 * NSIDE**2 else 0)
        return truncate_alm(filter_alm(alm, beam / (beam**2 + 1e-8)), LMAX)
