"""Filling holes smoothly, so that harmonic transforms don't ring at their edges."""

import ducc0
import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.resources import threads
from cmbnet.sphere.ordering import to_nested, to_ring
from cmbnet.sphere.transforms import nside_of

_SWEEPS = 8
_RELAX_ALL_NSIDE = 64
"""At finer levels only holes near an edge are relaxed: the others are already smooth."""


def inpaint(maps: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """Maps (..., pixel) with the pixels outside `valid` replaced by a diffusion of those inside.

    The fill is linear in the maps, keeps a constant constant, and ignores what invalid pixels hold. It approximates
    the solution of Laplace's equation from coarse to fine. If every pixel is valid, `maps` itself is returned.
    """
    if valid.all():
        return maps
    if not valid.any():
        raise CmbnetError("no pixel is valid, so there is nothing to fill the holes from: check the mask")
    nested, known = to_nested(maps.reshape(-1, valid.size)), to_nested(valid)
    np.copyto(nested, 0, where=~known)
    _fill(nested, known)
    return to_ring(nested).reshape(maps.shape)


def _fill(maps: np.ndarray, known: np.ndarray) -> None:
    """Fill NESTED maps (map, pixel), which are zero in their holes, in place."""
    nside = nside_of(maps)
    if known.all():
        return
    if nside == 1:
        maps[:, ~known] = maps[:, known].mean(axis=1, keepdims=True)
        return
    counts = _sum_children(known.view(np.uint8))
    coarse = _sum_children(maps) / np.maximum(counts, 1).astype(maps.dtype)
    _fill(coarse, counts > 0)
    for child in range(4):
        np.copyto(maps[:, child::4], coarse, where=~known[child::4])
    _relax(maps, np.flatnonzero(~known if nside <= _RELAX_ALL_NSIDE else ~known & _near(known)))


def _sum_children(maps: np.ndarray) -> np.ndarray:
    return maps[..., 0::4] + maps[..., 1::4] + maps[..., 2::4] + maps[..., 3::4]


def _neighbours(nside: int, pixels: np.ndarray) -> np.ndarray:
    return ducc0.healpix.Healpix_Base(nside, "NEST").neighbors(pixels, threads())


def _near(known: np.ndarray) -> np.ndarray:
    """The pixels whose block of 8 × 8, or a block beside it, has a known pixel."""
    near = np.asarray(known.reshape(-1, 64).any(axis=1))
    empty = np.flatnonzero(~near)
    around = _neighbours(nside_of(near), empty)
    near[empty] = (near[around] & (around >= 0)).any(axis=1)
    return np.repeat(near, 64)


def _relax(maps: np.ndarray, holes: np.ndarray) -> None:
    """Jacobi sweeps over the four neighbours that share an edge. The pixel's own weight damps the checkerboard."""
    from scipy.sparse import csr_array

    stencil = np.column_stack([holes, _neighbours(nside_of(maps), holes)[:, ::2]]).ravel()
    weights = np.full(stencil.size, 0.2, maps.dtype)
    average = csr_array((weights, stencil, np.arange(0, stencil.size + 1, 5)), shape=(holes.size, maps.shape[1]))
    for single in maps:
        for _ in range(_SWEEPS):
            single[holes] = average @ single
