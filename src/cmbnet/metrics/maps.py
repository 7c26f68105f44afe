"""Errors in pixel space. Maps are (..., pixel), and regions are boolean RING maps."""

import ducc0
import numpy as np

from cmbnet.metrics.moments import ratio
from cmbnet.sphere.transforms import nside_of

HIGH_LATITUDE_DEG = 20
ZONE_CENTRES_DEG = np.arange(-85, 90, 10)
"""The 18 latitude bands of Wang et al. 2022, Fig. 4."""


def latitude_deg(nside: int) -> np.ndarray:
    """The Galactic latitude of each pixel."""
    rings = ducc0.healpix.Healpix_Base(nside, "RING").sht_info()
    # Rounded, so that the rings at exactly 0° and ±30° don't fall in a band by chance.
    return np.repeat(np.round(90 - np.degrees(rings["theta"]), 9), rings["nphi"].astype(int))


def high_latitude(nside: int) -> np.ndarray:
    """The sky at |b| > 20°."""
    return np.abs(latitude_deg(nside)) > HIGH_LATITUDE_DEG


class LatitudeZones:
    """Means over a region's pixels in bands of latitude, from south to north."""

    def __init__(self, region: np.ndarray, *, width_deg: int = 10) -> None:
        self._region = region
        self._count = 180 // width_deg
        self._zone = ((latitude_deg(nside_of(region))[region] + 90) // width_deg).astype(np.intp)
        self.sizes = np.bincount(self._zone, minlength=self._count)

    def mean_square(self, maps: np.ndarray) -> np.ndarray:
        """(zone,): over all the leading axes too; NaN for a zone outside the region."""
        flat = maps.reshape(-1, self._region.size)
        squares = sum(np.square(each[self._region], dtype=float) for each in flat)
        return ratio(np.bincount(self._zone, squares, self._count), len(flat) * self.sizes)


def coverage(residual: np.ndarray, sigma: np.ndarray, region: np.ndarray, *, sigmas: float) -> float:
    """The fraction of a region in which the error is within `sigmas` times the stated one; NaN if it is empty."""
    covered = (np.abs(residual) <= sigmas * sigma) & region
    return float(ratio(covered.sum(), np.broadcast_to(region, covered.shape).sum()))
