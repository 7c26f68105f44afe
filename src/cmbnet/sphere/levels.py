"""Zero levels, which are arbitrary in real maps."""

import numpy as np

from cmbnet.sphere.transforms import nside_of, pixel_sin_latitude


def quiet_pixels(kept: np.ndarray) -> np.ndarray:
    """The quarter of the kept pixels that is farthest from the Galactic plane, as a boolean RING map."""
    height = np.abs(pixel_sin_latitude(nside_of(kept)))
    return kept & (height >= np.quantile(height[kept], 0.75))


def remove_zero_levels(maps: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Shift each map to a mean of zero in its quiet pixels, and zero the pixels that aren't kept."""
    levels = np.mean(maps[..., quiet_pixels(kept)], axis=-1, keepdims=True, dtype=np.float64)
    return np.where(kept, maps - levels.astype(maps.dtype), 0)
