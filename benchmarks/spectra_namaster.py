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


def sky(nside, spectra, seed):
    from cmbnet.sphere.transforms import filter_alm, synthesis, white_alm

    alm = white_alm(3 * nside - 1, np.random.default_rng(seed), shape=(len(spectra),))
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
            with tempfile.TemporaryDirectory() as folder:
                levelled = Offsets(mask).remove(maps) if names == ["TT"] else maps  # as the estimator does
                np.savez(Path(folder) / "given.npz", maps=levelled, window=estimator.window, edges=edges)
                subprocess.run([python, "-I", __file__, "--worker", folder], check=True)
                theirs = np.load(Path(folder) / "spectra.npy")[:, : ours.shape[1]]
            worst = np.abs(ours / theirs - 1)[:, estimator.ell > 50].max(axis=1)
            print(f"  {label}: " + ", ".join(f"{name} {value:.3%}" for name, value in zip(names, worst, strict=True)))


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
        leakage(512, args.skies)
