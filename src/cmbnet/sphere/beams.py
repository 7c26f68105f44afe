"""Beam and pixel windows."""

from functools import cache

import ducc0
import numpy as np


def gaussian_beam(fwhm_arcmin: float, lmax: int, *, spin: int = 0) -> np.ndarray:
    """B_ℓ from ℓ = 0 of a Gaussian beam (Challinor et al. 2000 for spin 2).

    This equals `healpy.gauss_beam`. Every command needs beams, and importing healpy would slow the start of each, and
    of every loader's worker: see benchmarks/plumbing.py.
    """
    sigma = np.radians(fwhm_arcmin / 60) / np.sqrt(8 * np.log(2))
    ell = np.arange(lmax + 1)
    return np.exp(-0.5 * (ell * (ell + 1) - spin**2) * sigma**2)


def pixel_window(nside: int, lmax: int, *, spin: int = 0) -> np.ndarray:
    """w_ℓ from ℓ = 0 of averaging over HEALPix pixels (Górski et al. 2005), for ℓ up to about 4 Nside.

    A pixel is nearly a flat parallelogram, whose Fourier transform is a product of two sincs. w_ℓ² is the mean of
    its square over the pixels' shapes and the wave's direction.
    """
    ell = np.arange(lmax + 1)
    wavenumber = np.sqrt(np.maximum(ell * (ell + 1) - spin**2, 0)) / nside
    # The window is smooth in the squared wavenumber, so a few nodes give it all.
    nodes = np.polynomial.chebyshev.chebpts2(16) / 2 + 0.5
    highest = max(wavenumber[-1], 1)
    phases = np.multiply.outer(np.sqrt(nodes) * highest / (2 * np.pi), _projected_edges())
    power = np.square(np.sinc(phases).prod(axis=1)).mean(axis=(1, 2))
    return np.sqrt(np.polynomial.Chebyshev.fit(nodes, power, 15)((wavenumber / highest) ** 2))


@cache
def _projected_edges() -> np.ndarray:
    """(edge, pixel, direction): the two edges of sample pixels along each direction, in radians times Nside."""
    nside, samples = 2**20, 2000
    base = ducc0.healpix.Healpix_Base(nside, "NEST")
    # A Fibonacci lattice covers the sphere evenly without lining up with the faces.
    index = np.arange(samples) + 0.5
    pointing = np.stack([np.arccos(1 - index / samples), index * np.pi * (3 - np.sqrt(5)) % (2 * np.pi)], axis=1)
    corner, along_x, along_y = (base.pix2vec(base.ang2pix(pointing) // 4 * 4 + child) for child in range(3))
    edges = np.stack([along_x - corner, along_y - corner]) * nside
    first = edges[0] / np.linalg.norm(edges[0], axis=1, keepdims=True)
    angle = np.linspace(0, np.pi, 8, endpoint=False)
    directions = first[..., None] * np.cos(angle) + np.cross(corner, first)[..., None] * np.sin(angle)
    return np.einsum("epx,pxd->epd", edges, directions)
