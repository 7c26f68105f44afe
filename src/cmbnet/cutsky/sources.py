"""Bright sources and glitches in the kept sky, which no Gaussian error bar allows for."""

import numpy as np
from ducc0.healpix import Healpix_Base
from scipy import sparse

from cmbnet.errors import CmbnetError
from cmbnet.sphere.offsets import Offsets
from cmbnet.sphere.ordering import regrade
from cmbnet.sphere.transforms import nside_of

_NSIDE = 128  # what doesn't stand out in a pixel of this size has too little flux to matter
_SIGMAS = 8
_LEAST_UK = 100
_MOST_CUT, _ALWAYS_CUT_PIXELS, _ROUNDS = 0.03, 70, 6


class SourceFinder:
    """Finds the kept pixels that are far from the map's level, or from their neighbours'."""

    def __init__(self, kept: np.ndarray) -> None:
        self._offsets, self.pixels = Offsets(kept), np.flatnonzero(kept)
        # Only opposite neighbours are compared with, so that a slope beside the cut is no source.
        sides = Healpix_Base(nside_of(kept), "RING").neighbors(self.pixels)[:, ::2]
        paired = kept[sides] & np.roll(kept[sides], 2, axis=1)
        weights = paired / np.maximum(paired.sum(axis=1, keepdims=True), 1)
        values = np.column_stack([weights.sum(axis=1), -weights]).astype(np.float32).ravel()
        columns = np.column_stack([self.pixels, sides]).ravel()
        self._contrast = sparse.csr_array(
            (values, columns, np.arange(0, columns.size + 1, 5)), shape=(self.pixels.size, kept.size)
        )

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """The numbers of those pixels in one map."""
        levelled = self._offsets.remove(values)
        height, contrast = np.abs(levelled[self.pixels]), np.abs(self._contrast @ levelled)
        sigma = _sigma(height)
        # In a very smooth map, the kinks of the pixel grid would stand out.
        sharp = contrast > max(_SIGMAS * max(_sigma(contrast), 0.3 * sigma), _LEAST_UK)
        # The largest scales make up much of the height, so its median is a rougher guide.
        return self.pixels[sharp | (height > max(1.5 * _SIGMAS * sigma, _LEAST_UK))]


def _sigma(sizes: np.ndarray) -> float:
    """The standard deviation of a Gaussian, from the median of a sample of its absolute values."""
    return float(np.median(sizes[:: sizes.size // 4000 + 1])) / 0.6745


def find_sources(values: np.ndarray, kept: np.ndarray, name: str) -> np.ndarray:
    """A boolean map of the kept pixels that hold a bright source or lie next to one. Too many are refused."""
    nside = min(nside_of(kept), _NSIDE)
    share = regrade(kept.astype(np.float32), nside)
    binned = regrade(np.where(kept, values, 0), nside) / np.maximum(share, 1e-9)
    cut, base = np.zeros(share.size, bool), Healpix_Base(nside, "RING")
    for _ in range(_ROUNDS):
        left = (share > 0) & ~cut
        if not left.any() or cut.sum() > max(_MOST_CUT * np.count_nonzero(share), _ALWAYS_CUT_PIXELS):
            break
        if not (found := SourceFinder(left)(binned)).size:
            return kept & regrade(cut, nside_of(kept))
        around = base.neighbors(found)
        cut[found] = cut[around[around >= 0]] = True
    raise CmbnetError(
        f"{name} is far brighter than the CMB in {np.mean(cut[share > 0]):.0%} or more of the kept sky: "
        "clean it first, give a wider mask=, or give input_frame= if it isn't in Galactic coordinates"
    )
