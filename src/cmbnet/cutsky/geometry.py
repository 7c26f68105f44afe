"""The shape of a cut: its extension, its source holes, and which pixels lie in which coarser ones."""

import math

import numpy as np
from ducc0.healpix import Healpix_Base
from scipy import sparse
from scipy.sparse.linalg import SuperLU, splu
from scipy.spatial import KDTree

from cmbnet.resources import threads
from cmbnet.sphere.holes import hole_sizes
from cmbnet.sphere.ordering import pixel_vectors, regrade
from cmbnet.sphere.transforms import nside_of
from cmbnet.units import pixel_arcmin


def parents(nside: int, coarse: int) -> np.ndarray:
    """For each pixel, the one at Nside `coarse` that contains it."""
    return regrade(np.arange(12 * coarse**2, dtype=np.int32), nside)


def _adjacency(nside: int, pixels: np.ndarray) -> sparse.csr_array:
    """Rows for `pixels`, with a one at each pixel that shares an edge or a corner."""
    neighbours = Healpix_Base(nside, "RING").neighbors(pixels)
    row, side = np.nonzero(neighbours >= 0)
    return sparse.csr_array((np.ones(row.size), (row, neighbours[row, side])), shape=(pixels.size, 12 * nside**2))


def extend_mask(mask: np.ndarray, radius_deg: float) -> np.ndarray:
    """Also cut each pixel whose centre is within `radius_deg` of the centre of a cut one."""
    nside, cut, kept = nside_of(mask), np.flatnonzero(~mask), np.flatnonzero(mask)
    extended = mask.copy()
    if radius_deg > 0 and cut.size:
        rim = cut[_adjacency(nside, cut) @ mask > 0]
        chord = 2 * math.sin(math.radians(radius_deg) / 2) + 1e-12
        tree = KDTree(pixel_vectors(nside, rim))
        distance, _ = tree.query(pixel_vectors(nside, kept), distance_upper_bound=chord, workers=threads())
        extended[kept] = np.isinf(distance)
    return extended


def source_holes(mask: np.ndarray, area_deg2: float) -> np.ndarray:
    """The pixels of each connected piece of the cut that is smaller than `area_deg2`."""
    return hole_sizes(mask, area_deg2 / (pixel_arcmin(nside_of(mask)) / 60) ** 2) > 0


def laplace_solver(nside: int, inside: np.ndarray) -> tuple[SuperLU, sparse.csr_array]:
    """The factorised Laplacian on some pixels, with zero outside them, and their links to all the pixels."""
    links = _adjacency(nside, inside)
    laplacian = sparse.diags_array(links.sum(axis=1)) - links[:, inside]
    return splu(laplacian.tocsc(), permc_spec="MMD_AT_PLUS_A", options={"SymmetricMode": True}), links


def move_weights_to_rims(weights: np.ndarray, gaps: np.ndarray) -> None:
    """Change weight maps (n, pixel) in place, so that they skip `gaps` and act as if those had been filled.

    The fill solves Laplace's equation, which gives the expected value of a field with C_ℓ ∝ 1/ℓ(ℓ+1). This is its
    transpose: each gap's weight passes to the pixels around it.
    """
    inside = np.flatnonzero(gaps)
    if inside.size:
        solver, links = laplace_solver(nside_of(gaps), inside)
        for row in weights:
            row += solver.solve(row[inside]) @ links
            row[inside] = 0
