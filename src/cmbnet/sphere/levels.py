"""Zero levels, which are arbitrary in real maps."""

import math

import numpy as np

from cmbnet.sphere.transforms import nside_of, pixel_sin_latitude


def quiet_pixels(kept: np.ndarray) -> np.ndarray:
    """The quarter of the kept pixels that is farthest from the Galactic plane, as a boolean RING map."""
    height = np.abs(pixel_sin_latitude(nside_of(kept)))
    # RING order leaves the heights in two sorted runs, which a stable sort only has to merge.
    ordered = np.sort(height[kept], kind="stable")
    return kept & (height >= ordered[math.ceil(0.75 * (ordered.size - 1))])


def zero_levels(maps: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """(...): the mean of each (..., pixel) map in its quiet pixels."""
    return np.mean(maps, axis=-1, dtype=np.float64, where=quiet_pixels(kept)).astype(maps.dtype)


def stokes_levels(maps: np.ndarray, kept: np.ndarray, *, polarized: bool) -> np.ndarray:
    """`zero_levels` for T, whose foregrounds only add. In Q and U they have either sign, so all the kept sky counts."""
    if not polarized:
        return zero_levels(maps, kept)
    return np.mean(maps, axis=-1, dtype=np.float64, where=kept).astype(maps.dtype)


def remove_zero_levels(maps: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Shift each map to a mean of zero in its quiet pixels, and zero the pixels that aren't kept."""
    levelled = maps - zero_levels(maps, kept)[..., None]
    return levelled if kept.all() else np.where(kept, levelled, 0)


def remove_mean(cmb: np.ndarray, kept: np.ndarray) -> None:
    """Shift one map, which is zero where not kept, to a mean of zero in place."""
    cmb -= np.float32(cmb.sum(dtype=float) / kept.sum()) * kept
