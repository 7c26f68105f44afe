"""A lower bound on the Z of any estimator that reads nothing inside a cut.

    python benchmarks/reconstruct_bound.py MASK THEORY [--nside 512]

Take a map with Planck's 143 GHz beam and noise. Adding a pattern f to the sky costs χ²(f) = Σ f_ℓm² / C_ℓ under the
prior, plus Σ f² / σ² over the clear pixels. If that is small, no estimator can tell whether f is there. By van Trees's
inequality the error covariance is at least Bᵀ G⁻¹ B for any set of patterns, where G is the matrix of their χ² and B
holds their low modes. Any set gives a valid bound. These, one per mode, solve Poisson's equation inside the cut, which
is the best choice for a flat D_ℓ.
"""

import argparse

import healpy as hp
import numpy as np
from tqdm import trange

from cmbnet.cutsky import read_theory
from cmbnet.cutsky.geometry import extend_mask, laplace_solver
from cmbnet.cutsky.harmonics import from_alm, to_map
from cmbnet.sphere.beams import gaussian_beam
from cmbnet.sphere.masks import apodize, read_mask
from cmbnet.sphere.ordering import regrade
from cmbnet.sphere.transforms import alm_ell, analysis, filter_alm, synthesis

LMAX, MODES = 10, 117


def lower_bound(mask, theory_cl, *, fwhm_arcmin=7.27, noise_uk_arcmin=33, beyond_deg=0.5, taper_deg=0.7):
    nside = hp.npix2nside(mask.size)
    top = 3 * nside - 1
    beam = gaussian_beam(fwhm_arcmin, top)
    signal, noise = theory_cl[: top + 1] * beam**2, np.radians(noise_uk_arcmin / 60) ** 2
    # The monopole and dipole are unknown, so changing them is free.
    cost = np.concatenate([[0, 0], 1 / signal[2:]])
    wiener = 1 / (1 + noise * cost)
    ell = alm_ell(top)
    root_cost = np.sqrt(cost[ell] * np.where(np.arange(ell.size) > top, 2, 1)).astype(np.float32)

    # The acoustic peaks make steps cheap, so the patterns reach past the edge and are then tapered to it.
    inside = np.flatnonzero(~extend_mask(regrade(mask, 128), beyond_deg))
    solver, _ = laplace_solver(128, inside)
    cut = np.flatnonzero(~mask)
    corners, shares = hp.get_interp_weights(128, *hp.pix2ang(nside, cut))
    shares *= np.sqrt(apodize(~mask, taper_deg))[cut]

    low, terms = np.empty((MODES, MODES)), np.empty((MODES, 2 * ell.size + mask.sum()), np.float32)
    for i in trange(MODES, desc="patterns"):
        coarse, pattern = np.zeros(12 * 128**2), np.zeros((1, mask.size), np.float32)
        coarse[inside] = solver.solve(to_map(np.eye(MODES)[i], 128)[inside])
        pattern[0, cut] = np.sum(coarse[corners] * shares, axis=0)
        alm = filter_alm(analysis(pattern, top), wiener)
        low[i] = from_alm(filter_alm(alm, 1 / beam)[0], LMAX)
        seen = synthesis(alm, nside)[0, mask] * np.sqrt(4 * np.pi / mask.size / noise)
        terms[i] = np.concatenate([(alm[0] * root_cost).view(np.float32), seen])
    # The patterns are nearly dependent, so their products need double precision.
    blocks = (block.astype(float) for block in np.array_split(terms, 64, axis=1))
    chi2 = sum(block @ block.T for block in blocks)
    return np.trace(low.T @ np.linalg.pinv(chi2, rcond=1e-9, hermitian=True) @ low)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("mask", help="a FITS file, or galactic")
    parser.add_argument("theory", help="a spectrum that reaches 3 Nside")
    parser.add_argument("--nside", type=int, default=512)
    arguments = parser.parse_args()
    bound = lower_bound(read_mask(arguments.mask, arguments.nside), read_theory(arguments.theory))
    print(f"{arguments.mask}, Nside {arguments.nside}, 7.27′ beam, 33 µK·′: no leak-free Z is below {bound:.0f} µK²")


if __name__ == "__main__":
    main()
