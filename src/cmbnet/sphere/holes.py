"""Bad pixels and source holes: finding them in a mask, and filling them without turning E modes into B."""

import math

import ducc0
import numpy as np

from cmbnet.resources import threads
from cmbnet.sphere.inpaint import inpaint
from cmbnet.sphere.ordering import regrade
from cmbnet.sphere.transforms import nside_of
from cmbnet.units import pixel_arcmin

MOST_FILLED = 0.1
"""The share of the sky that may be filled in. Beyond it, holes are so close that they spoil each other's fill."""
NEGLIGIBLE = 1e-4
"""The share below which any smooth fill will do: it changes BB by under 1% where EE is 300 times as high."""
_STEPS, _DIFFUSED_STEPS = 12, 3
_PINHOLE_PIXELS = 8
_SOURCE_PIXELS, _SOURCE_DEG2 = 100, 10.0


def hole_sizes(kept: np.ndarray, largest: float) -> np.ndarray:
    """(pixel,): how many pixels each cut pixel's connected piece has. 0 where kept, or if that is over `largest`."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    nside = nside_of(kept)
    # Most of a wide cut lies in whole blocks that are too large for a hole. They all count as one node, number 0.
    coarse = nside >> math.isqrt(int(largest)).bit_length()
    pixels = np.flatnonzero(~kept & ~regrade(regrade(~kept, coarse), nside) if coarse else ~kept)
    node = np.zeros(kept.size, np.int32)
    node[pixels] = np.arange(1, pixels.size + 1)
    around = ducc0.healpix.Healpix_Base(nside, "RING").neighbors(pixels, threads())
    row, side = np.nonzero((around >= 0) & ~kept[around])
    links = coo_array((np.ones(row.size, bool), (row + 1, node[around[row, side]])), shape=(pixels.size + 1,) * 2)
    piece = connected_components(links, directed=False)[1]
    size = np.bincount(piece)[piece[1:]]
    node[pixels] = size * ((size <= largest) & (piece[1:] != piece[0]))
    return node


def small_holes(kept: np.ndarray, *, spin: int) -> np.ndarray:
    """The cut pixels that a spectrum should fill rather than taper around, the smallest first.

    A taper for T is narrow, so only stray pixels are filled. One for pure B costs far more sky than a source hole.
    """
    if kept.all():
        return ~kept
    source_pixels = max(_SOURCE_PIXELS, _SOURCE_DEG2 / (pixel_arcmin(nside_of(kept)) / 60) ** 2)
    sizes = hole_sizes(kept, source_pixels if spin else _PINHOLE_PIXELS)
    filled = np.cumsum(np.bincount(sizes[~kept], minlength=1)[1:])
    return (sizes > 0) & (sizes <= np.count_nonzero(filled <= MOST_FILLED * (filled + kept.sum())))


def displaced(holes: np.ndarray) -> np.ndarray:
    """Holes of the same shapes, a little more than their own width to the east."""
    nside = nside_of(holes)
    base = ducc0.healpix.Healpix_Base(nside, "RING")
    step = min(5 + math.isqrt(int(hole_sizes(~holes, int(holes.sum())).max())), nside // 2)
    xyf = base.pix2xyf(np.flatnonzero(holes))
    xyf[:, :2] = (xyf[:, :2] + np.array([step, -step])) % nside
    moved = np.zeros_like(holes)
    moved[base.xyf2pix(xyf)] = True
    return moved


def fill_cut(maps: np.ndarray, kept: np.ndarray, holes: np.ndarray | None = None) -> np.ndarray:
    """Like `inpaint`, and as linear, for (..., stokes, pixel) maps; but small holes in Q and U keep E out of B.

    Diffusion misses the small-scale E modes in a hole, and half of its error is B. So those E modes are fitted to the
    kept sky, and only what they leave is diffused. `holes` are the mask's `small_holes`, if they are already known.
    """
    filled = inpaint(maps, kept)
    if maps.shape[-2] == 1 or kept.all():
        return filled
    holes = small_holes(kept, spin=2) if holes is None else holes
    if holes.sum() > NEGLIGIBLE * kept.sum():
        pinholes = hole_sizes(~holes, _PINHOLE_PIXELS) > 0
        for i in np.ndindex(maps.shape[:-2]):
            e_modes = fit_e_modes(filled[i], kept, pinholes)
            np.copyto(filled[i], e_modes + inpaint(filled[i] - e_modes, kept), where=holes)
    return filled


def fit_e_modes(polarization: np.ndarray, kept: np.ndarray, pinholes: np.ndarray) -> np.ndarray:
    """The Q and U of the E modes that fit the kept pixels best, from a start that is filled in elsewhere.

    A fixed number of Chebyshev steps of the fourth kind (Lottes 2023, arXiv:2202.08830) keeps the fit linear in the
    maps. They minimise the misfit that is left, which is what leaks into B.
    """
    nside = nside_of(kept)
    rings = ducc0.healpix.Healpix_Base(nside, "RING").sht_info()
    options = {"lmax": 3 * nside - 1, "spin": 2, "mode": "GRAD_ONLY", "nthreads": threads(), **rings}

    def e_part(maps: np.ndarray) -> np.ndarray:
        alm = ducc0.sht.adjoint_synthesis(map=maps, **options)
        return ducc0.sht.synthesis(alm=alm * (4 * math.pi / kept.size), **options)

    fit, change = e_part(polarization), np.zeros_like(polarization)
    for step in range(1, _STEPS + 1):
        misfit = (polarization - fit) * kept
        if step > _STEPS - _DIFFUSED_STEPS and pinholes.any():
            # By now the misfit is B modes and noise. Left as zero in a pinhole, it would pass for E there.
            np.copyto(misfit, inpaint(misfit, kept), where=pinholes)
        correction = e_part(misfit) / 2  # halved, as the polar rings count some modes twice
        change = ((2 * step - 3) * change + (8 * step - 4) * correction) / (2 * step + 1)
        fit += change
    return fit
