"""Binning a map to the grid on which the estimators' weights live, without touching the pixels that they skip."""

import math
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from cmbnet.cutsky.geometry import parents, source_holes
from cmbnet.cutsky.settings import Method, Response
from cmbnet.cutsky.sources import SourceFinder
from cmbnet.errors import CmbnetError
from cmbnet.sphere.arrays import as_maps, as_mask, with_data
from cmbnet.sphere.beams import gaussian_beam, pixel_window
from cmbnet.sphere.inpaint import inpaint
from cmbnet.sphere.ordering import pixel_vectors, regrade
from cmbnet.sphere.transforms import nside_of

# A bin that lacks a few of its pixels is as good as a whole one, and dropping it would let scattered bad pixels
# of a fine map erase the sky.
_ENOUGH = 0.75
_STRAY_BINS, _STRAY_SHARE = 2, 1e-4
"""So few unexpected gaps can be filled in without changing the errors."""
_FAINTEST_UK = 0.2  # a map in mK has half of this


class Grid:
    """A cut at Nside <= `grid_nside`.

    `clear` is the sky outside the cut: the `kept` bins and the source holes. `gaps` are the bins to fill from their
    rims. `window` takes the sky's a_ℓm to those of the binned map, whose white noise has variance `noise_uk2` per bin.
    """

    def __init__(
        self, mask: ArrayLike, method: Method, response: Response, observed: ArrayLike | None, nside: int | None = None
    ) -> None:
        if observed is not None:
            observed = as_mask(observed, nside, name="`observed`")
            nside = nside_of(observed)
        mask = as_mask(mask, nside)
        observed = np.ones_like(mask) if observed is None else observed
        self.map_nside = nside_of(mask)
        if self.map_nside < method.nside:
            raise CmbnetError(f"the map has Nside {self.map_nside}, below the working nside={method.nside}: lower that")
        self.nside = min(self.map_nside, method.grid_nside)
        self._size = 12 * self.nside**2
        parent = parents(self.map_nside, self.nside)

        def covered(pixels: np.ndarray) -> np.ndarray:
            return np.bincount(parent[pixels], minlength=self._size) >= _ENOUGH * (pixels.size // self._size)

        mask = mask & observed
        self.kept = kept = covered(mask)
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

    def bin(self, values: ArrayLike) -> np.ndarray:
        """The mean of each bin's usable pixels in one map, and zero where it has none."""
        values = as_maps(values)
        if values.shape != self._bin.shape:
            raise CmbnetError(
                f"a map has Nside {nside_of(values)} and the estimator was prepared for Nside {self.map_nside}: "
                f"prepare it with map_nside={nside_of(values)}"
            )
        binned = self._means(values)
        known = with_data(np.where(self._read, binned, np.nan))
        if (missing := self._read & ~known).any():
            if missing.sum() > max(_STRAY_BINS, _STRAY_SHARE * known.sum()):
                raise CmbnetError(
                    f"the map has no data (NaN, UNSEEN, masked or exactly zero) in {missing.mean():.1%} of the sky "
                    "where this estimator reads it: prepare it with observed= False there"
                )
            binned[missing] = inpaint(binned, known)[missing]
        return binned

    def bin_template(self, values: ArrayLike) -> np.ndarray:
        """The same for a residual template, which may have any Nside, and is zero where it has no value."""
        values = np.nan_to_num(as_maps(values, name="the residuals"))
        if values.shape == self._bin.shape:
            return self._means(values)
        return np.where(self._read, regrade(values, self.nside), 0)

    def check_sky(self, binned: np.ndarray) -> None:
        """Refuse a binned map whose kept sky is too faint to be in µK, or has a bright source."""
        if 0 < (spread := np.std(binned[self.kept])) < _FAINTEST_UK and np.ptp(binned[self.kept]):
            raise CmbnetError(f"the map varies by {spread:.2g} where the CMB does by about 70 µK: convert it to µK")
        if (found := self._source_finder(binned)).size:
            brightest = found[np.abs(binned[found] - np.median(binned[self.kept])).argmax()]
            x, y, z = pixel_vectors(self.nside, np.array([brightest]))[0]
            raise CmbnetError(
                f"the map has a bright source in the kept sky, at l = {math.degrees(math.atan2(y, x)) % 360:.1f}°, "
                f"b = {math.degrees(math.asin(z)):.1f}°: mask it, or use `reconstruct`, which does"
            )

    @cached_property
    def _source_finder(self) -> SourceFinder:
        return SourceFinder(self.kept)

    def _means(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self._bin, values, minlength=self._size + 1)[:-1] / self._count
