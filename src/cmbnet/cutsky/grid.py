"""Binning a map to the grid on which the estimators' weights live, without touching the pixels that they skip."""

import math

import numpy as np

from cmbnet.cutsky.geometry import parents, source_holes
from cmbnet.cutsky.settings import Method, Response
from cmbnet.errors import CmbnetError
from cmbnet.sphere.beams import gaussian_beam, pixel_window
from cmbnet.sphere.ordering import regrade
from cmbnet.sphere.transforms import nside_of

# A bin that lacks a few of its pixels is as good as a whole one, and dropping it would let scattered bad pixels
# of a fine map erase the sky.
_ENOUGH = 0.75


class Grid:
    """A cut at Nside <= `grid_nside`.

    `clear` is the sky outside the cut, source holes included. `gaps` are the bins to fill from their rims. `window`
    takes the sky's a_ℓm to those of the binned map, whose white noise has variance `noise_uk2` in each bin.
    """

    def __init__(self, mask: np.ndarray, method: Method, response: Response, observed: np.ndarray | None) -> None:
        mask = _checked(mask, "the mask")
        observed = np.ones_like(mask) if observed is None else _checked(observed, "`observed`")
        if observed.shape != mask.shape:
            raise CmbnetError("`observed` and the mask differ in Nside: give both at the map's")
        self.map_nside = nside_of(mask)
        if self.map_nside < method.nside:
            raise CmbnetError(f"the map has Nside {self.map_nside}, below the working nside={method.nside}: lower that")
        self.nside = min(self.map_nside, method.grid_nside)
        self._size = 12 * self.nside**2
        parent = parents(self.map_nside, self.nside)

        def covered(pixels: np.ndarray) -> np.ndarray:
            return np.bincount(parent[pixels], minlength=self._size) >= _ENOUGH * (mask.size // self._size)

        mask = mask & observed
        kept = covered(mask)
        if not kept.any():
            raise CmbnetError("the mask keeps no observed sky: check that it is 1 (True) on the pixels to keep")
        holes = source_holes(kept, method.hole_deg2)
        self.clear = kept | holes
        if method.leak_free:
            read, self.gaps = mask, holes
        elif method.estimator == "gaussian_ml":
            read = mask | (observed & ~self.clear[parent])
            self.gaps = ~covered(read)
        else:
            read, self.gaps = observed, ~covered(observed)
        # Skipped pixels go to one extra bin, which is thrown away: not even a NaN reaches the others.
        self._read = covered(read)
        self._bin = np.where(read & self._read[parent], parent, self._size).astype(np.intp)
        self._count = np.maximum(np.bincount(self._bin, minlength=self._size + 1)[:-1], 1)

        lmax = min(3 * self.map_nside - 1, 4 * self.nside)
        self.window = gaussian_beam(response.fwhm_arcmin, lmax) * pixel_window(self.nside, lmax)
        if not response.pixel_window:
            # Binning then supplies only the part of the grid's window that the map's pixels would not have had.
            self.window /= pixel_window(self.map_nside, lmax)
        self.noise_uk2 = math.radians(response.noise_uk_arcmin / 60) ** 2 * mask.size / (4 * math.pi) / self._count

    def bin(self, values: np.ndarray) -> np.ndarray:
        """The mean of each bin's usable pixels in one map, and zero where it has none."""
        if values.shape != self._bin.shape:
            raise CmbnetError(
                f"a map has shape {values.shape} and the estimator was prepared for Nside {self.map_nside}: "
                "prepare it with a mask at the map's Nside"
            )
        return _finite(np.bincount(self._bin, values, minlength=self._size + 1)[:-1] / self._count)

    def bin_template(self, values: np.ndarray) -> np.ndarray:
        """The same for a residual template, which may have any Nside."""
        if values.shape == self._bin.shape:
            return self.bin(values)
        return _finite(np.where(self._read, regrade(values, self.nside), 0))


def _finite(binned: np.ndarray) -> np.ndarray:
    if not np.all(np.abs(binned) < 1e20):
        raise CmbnetError("the map has NaN or UNSEEN pixels where this estimator reads it: set `observed` False there")
    return binned


def _checked(mask: np.ndarray, name: str) -> np.ndarray:
    mask = np.asarray(mask)
    nside = nside_of(mask) if mask.ndim == 1 else 0
    if nside == 0 or mask.size != 12 * nside**2 or nside & (nside - 1):
        raise CmbnetError(f"{name} has shape {mask.shape}: give one whole HEALPix map whose Nside is a power of 2")
    if mask.dtype != bool and not np.isin(mask, (0, 1)).all():
        raise CmbnetError(f"{name} has values other than 0 and 1: threshold it first")
    return mask.astype(bool, copy=False)
