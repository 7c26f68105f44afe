"""RING and NESTED order, and changing the resolution of maps that aren't band-limited, such as masks."""

from functools import lru_cache

import ducc0
import numpy as np

from cmbnet.resources import threads
from cmbnet.sphere.transforms import nside_of

# NumPy widens indices to 64 bits, twice the memory of a float32 map, so they are used a block at a time.
_BLOCK = 1 << 18


def to_ring(nested: np.ndarray) -> np.ndarray:
    maps = np.empty(nested.shape, nested.dtype)
    for block, pixels in _blocks(nside_of(nested)):
        maps[..., block] = np.take(nested, pixels, axis=-1)
    return maps


def to_nested(maps: np.ndarray) -> np.ndarray:
    nested = np.empty(maps.shape, maps.dtype)
    for block, pixels in _blocks(nside_of(maps)):
        for i in np.ndindex(maps.shape[:-1]):
            nested[i][pixels] = maps[i][block]
    return nested


@lru_cache(maxsize=4)
def _blocks(nside: int) -> list[tuple[slice, np.ndarray]]:
    """Runs of RING pixels with their NESTED numbers, which cost several times more to find than to use."""
    base = ducc0.healpix.Healpix_Base(nside, "RING")
    runs = [slice(start, min(start + _BLOCK, base.npix())) for start in range(0, base.npix(), _BLOCK)]
    return [(run, base.ring2nest(np.arange(run.start, run.stop), threads()).astype(np.int32)) for run in runs]


def regrade(maps: np.ndarray, nside: int) -> np.ndarray:
    """RING maps at another Nside, by repeating or averaging pixels. A boolean pixel is True if all its parts are."""
    if nside == nside_of(maps):
        return maps
    nested = to_nested(maps)
    if nside > nside_of(maps):
        return to_ring(np.repeat(nested, (nside // nside_of(maps)) ** 2, axis=-1))
    parts = nested.reshape(*maps.shape[:-1], 12 * nside**2, -1)
    return to_ring(np.asarray(parts.all(axis=-1) if maps.dtype == bool else parts.mean(axis=-1)))


def pixel_vectors(nside: int, pixels: np.ndarray | None = None) -> np.ndarray:
    """(pixel, 3): unit vectors to the centres of some RING pixels, or of all."""
    pixels = np.arange(12 * nside**2) if pixels is None else pixels
    return ducc0.healpix.Healpix_Base(nside, "RING").pix2vec(pixels, threads())


def central_pixels(nside: int, coarse: int) -> np.ndarray:
    """For each RING pixel at a coarser Nside, the pixel at `nside` that holds its centre."""
    return ducc0.healpix.Healpix_Base(nside, "RING").vec2pix(pixel_vectors(coarse).round(12))


def coarse_sums(maps: np.ndarray, nside: int) -> np.ndarray:
    """(..., pixel) at a coarser Nside: the sums of the RING pixels in each. Far quicker than `regrade`."""
    starts, parents = _runs(nside_of(maps), nside)
    runs = np.add.reduceat(maps, starts, axis=-1, dtype=np.float32).reshape(-1, starts.size)
    return np.reshape([np.bincount(parents, one) for one in runs], (*maps.shape[:-1], -1))


@lru_cache(maxsize=2)
def _runs(nside: int, coarse: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each run of RING pixels with one parent starts, and that parent."""
    parents = np.concatenate([nested // (nside // coarse) ** 2 for _, nested in _blocks(nside)])
    starts = np.flatnonzero(np.diff(parents, prepend=-1))
    return starts, ducc0.healpix.Healpix_Base(coarse, "RING").nest2ring(parents[starts].astype(np.int64))
