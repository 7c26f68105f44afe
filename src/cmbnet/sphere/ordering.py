"""RING and NESTED order, and changing the resolution of maps that aren't band-limited, such as masks."""

import ducc0
import numpy as np

from cmbnet.resources import threads
from cmbnet.sphere.transforms import nside_of

# Pixel numbers take twice the memory of a float32 map, so they are made a block at a time.
_BLOCK = 1 << 20


def to_ring(nested: np.ndarray) -> np.ndarray:
    return _reorder(nested, "ring2nest")


def to_nested(maps: np.ndarray) -> np.ndarray:
    return _reorder(maps, "nest2ring")


def _reorder(maps: np.ndarray, conversion: str) -> np.ndarray:
    source = getattr(ducc0.healpix.Healpix_Base(nside_of(maps), "RING"), conversion)
    reordered = np.empty(maps.shape, maps.dtype)
    for start in range(0, maps.shape[-1], _BLOCK):
        stop = min(start + _BLOCK, maps.shape[-1])
        reordered[..., start:stop] = np.take(maps, source(np.arange(start, stop), threads()), axis=-1)
    return reordered


def regrade(maps: np.ndarray, nside: int) -> np.ndarray:
    """RING maps at another Nside, by repeating or averaging pixels. A boolean pixel is True if all its parts are."""
    if nside == nside_of(maps):
        return maps
    nested = to_nested(maps)
    if nside > nside_of(maps):
        return to_ring(np.repeat(nested, (nside // nside_of(maps)) ** 2, axis=-1))
    parts = nested.reshape(*maps.shape[:-1], 12 * nside**2, -1)
    return to_ring(parts.all(axis=-1) if maps.dtype == bool else parts.mean(axis=-1))


def pixel_vectors(nside: int, pixels: np.ndarray | None = None) -> np.ndarray:
    """(pixel, 3): unit vectors to the centres of some RING pixels, or of all."""
    pixels = np.arange(12 * nside**2) if pixels is None else pixels
    return ducc0.healpix.Healpix_Base(nside, "RING").pix2vec(pixels, threads())
