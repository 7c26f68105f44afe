"""Masked spectra beside NaMaster's, for the same maps, window and bins; and the E-to-B leakage on base faces.

NaMaster has no wheel, so it runs in another interpreter: micromamba create -p DIR -c conda-forge namaster.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np


def namaster(folder):
    """Run by the other interpreter, which has no cmbnet."""
    import pymaster

    given = np.load(folder / "given.npz")
    edges, maps = given["edges"], given["maps"].astype(float)
    ell = np.arange(edges[-1])
    index = np.where(ell >= 2, np.searchsorted(edges, ell, side="right") - 1, -1)
    bins = pymaster.NmtBin(bpws=index, ells=ell, weights=np.ones(ell.size), f_ell=ell * (ell + 1.0), lmax=ell[-1])
    field = pymaster.NmtField(
        given["window"].astype(float), maps, purify_b=len(maps) == 2, lmax=ell[-1], lmax_mask=ell[-1]
    )
    workspace = pymaster.NmtWorkspace.from_fields(field, field, bins)
    spectra = workspace.decouple_cell(pymaster.compute_coupled_cell(field, field))
    np.save(folder / "spectra.npy", spectra[::3])


def run_namaster(python, maps, window, edges):
    """(stokes, bin): ℓ(ℓ + 1) C_ℓ."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder) / "given.npz", maps=maps, window=window, edges=edges)
        subprocess.run([python, "-I", __file__, "--worker", folder], check=True)
        return np.load(Path(folder) / "spectra.npy")


def sky(nside, spectra, seed):
    from cmbnet.sphere.transforms import filter_alm, synthesis, white_alm

    alm = white_alm(spectra.shape[1] - 1, np.random.default_rng(seed), shape=(len(spectra),))
    return synthesis(filter_alm(alm, np.sqrt(spectra)), nside)


def theory(nside):
    """TT, EE and BB through CMB-S4's 10.7' beam."""
    from cmbnet.sky.cmb import fiducial_spectra
    from cmbnet.sphere.beams import gaussian_beam

    return fiducial_spectra(3 * nside - 1)[:3] * gaussian_beam(10.7, 3 * nside - 1) ** 2


def agreement(python, nside):
    from cmbnet.sphere.layout import one_face
    from cmbnet.sphere.masks import galactic_mask
    from cmbnet.sphere.offsets import Offsets
    from cmbnet.sphere.spectra import SpectrumEstimator

    lmax = 7 * nside // 4  # Above this, cmbnet leaves the polar caps out and NaMaster doesn't.
    print(f"Largest difference from NaMaster in a bin of 50 < ℓ <= {lmax}, Nside {nside}")
    for label, mask in {"Galactic mask": galactic_mask(nside), "face 0": one_face(nside, 0).footprint}.items():
        for names, spectra in ((["TT"], theory(nside)[:1]), (["EE", "BB"], theory(nside)[1:])):
            maps = sky(nside, spectra, seed=0)
            estimator = SpectrumEstimator(nside, mask=mask, spin=2 * len(maps) - 2, lmax=lmax)
            alm = estimator.alm(maps)
            ours = estimator.cross(alm, alm) * estimator.ell * (estimator.ell + 1)
            above = np.arange(lmax + 1, 3 * nside, estimator.edges[1] - 2)[1:-1]
            edges = np.concatenate([estimator.edges, above, [3 * nside]])
            levelled = Offsets(mask).remove(maps) if names == ["TT"] else maps  # as the estimator does
            theirs = run_namaster(python, levelled, estimator.window, edges)[:, : ours.shape[1]]
            worst = np.abs(ours / theirs - 1)[:, estimator.ell > 50].max(axis=1)
            print(f"  {label}: " + ", ".join(f"{name} {value:.3%}" for name, value in zip(names, worst, strict=True)))


def bmodes_agreement(python):
    """The pseudo-spectra of `bmodes`, on one sky with lensing's BB and no noise.

    NaMaster gets the same sky and window at twice the Nside, as at the same one it aliases 2% into the last bin.
    """
    from cmbnet.sphere.masks import galactic_mask
    from cmbnet.sphere.transforms import analysis, synthesis
    from cmbnet.tensors.footprint import LMAX, NSIDE, Footprint

    even, signals = np.ones(12 * NSIDE**2), theory(NSIDE)[1:]
    footprint = Footprint(galactic_mask(NSIDE), even, even, 2, 145)
    maps, finer = (sky(nside, signals * footprint.beam**2, seed=0) for nside in (NSIDE, 2 * NSIDE))
    spectra, window = footprint.spectra(even), analysis(footprint.apodized[None], LMAX, iterations=3)
    edges = np.r_[2:LMAX:12, LMAX + 1]
    ell = np.arange(LMAX + 1.0)
    mean_weight = np.add.reduceat(ell * (ell + 1), edges[:-1]) / np.diff(edges)
    cl = run_namaster(python, finer, synthesis(window, 2 * NSIDE)[0].clip(0), edges) / mean_weight
    ours, theirs = spectra.dl(maps), spectra.as_dl(cl[:, : spectra.edges.size + 1])
    sigmas = np.sqrt([spectra.covariance(i, signal, 0 * signal).diagonal() for i, signal in enumerate(signals)])
    print("Largest difference of bmodes from NaMaster in a bin of 26 <= ℓ <= 145, Galactic mask, Nside 64")
    for name, own, other, sigma in zip(["EE", "BB"], ours, theirs, sigmas, strict=True):
        print(f"  {name}: {np.abs(own / other - 1).max():.2%}, {np.abs((own - other) / sigma).max():.2f} of its error")


def leakage(nside, skies):
    from cmbnet.sphere.layout import one_face
    from cmbnet.sphere.spectra import SpectrumEstimator

    lmax, spectra = min(1500, 3 * nside - 1), theory(nside)[1:]
    print(f"Largest BB of {skies} pure-E skies over lensing BB, in a bin that reaches 50 < ℓ <= {lmax}, Nside {nside}")
    for face in (0, 4):
        estimator = SpectrumEstimator(nside, mask=one_face(nside, face).footprint, spin=2, lmax=lmax)
        alms = (estimator.alm(sky(nside, spectra * [[1], [0]], seed)) for seed in range(skies))
        ratios = np.array([estimator.cross(alm, alm)[1] for alm in alms]) / estimator.bin(spectra)[1]
        print(f"  face {face}: {np.abs(ratios[:, estimator.edges[1:] > 50]).max():.4%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", help="an interpreter that has NaMaster; without one, only leakage is measured")
    parser.add_argument("--skies", type=int, default=5, help="pure-E skies at Nside 512")
    parser.add_argument("--worker", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        namaster(args.worker)
    else:
        if args.python:
            agreement(args.python, 128)
            bmodes_agreement(args.python)
        leakage(512, args.skies)
