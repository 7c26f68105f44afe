"""The bias of `predict`'s BB, and how its stated errors compare with its scatter.

nulled_cross.py cmbs4               base face 0 with no Galactic mask, on Galaxies of sky=random
nulled_cross.py so --data DIR       so_sat on the patch of DIR/so/norm_nHits_SA_35FOV.fits
"""

import argparse

import bmode_skies
import numpy as np

import cmbnet
from cmbnet.prediction import spectra
from cmbnet.prediction.power import band_powers
from cmbnet.sphere.transforms import analysis, filter_alm, nside_of, synthesis


def errors(sky, frame):
    """(cross or nulled_cross, bin): BB less the sky's own, and its stated error, over lensing; and the bins' ℓ."""
    arguments = {key: value for key, value in sky.arguments().items() if key != "hits"}
    result = cmbnet.clean(**arguments, method="nilc", frame=frame)
    found, instrument, lmax = spectra(result), sky.instrument, 3 * nside_of(sky.cmb) - 1
    measured = np.stack([found.curves[key][1] for key in ("cross", "nulled_cross")])
    true = found.theory[1]
    if result.frame == arguments.get("input_frame", "G"):  # the sky's own variance can then be taken out
        beam = instrument.target_beam(lmax, spin=2) / instrument.beams(lmax, spin=2)[-1]
        cmb = synthesis(filter_alm(analysis(sky.cmb[-1], lmax, iterations=3), beam), result.nside)
        options = {"fwhm_arcmin": instrument.target_fwhm_arcmin, "pixel_window": False, "weights": result.sky_weights}
        true = band_powers({"": cmb}, {"": ("", "")}, result.cleaned.kept, **options).curves[""][1]
    pulls = (measured[1] - found.theory[1]) / found.errors["nulled_cross"][1]
    return found.ell, *((measured - true) / found.theory[1]), found.errors["nulled_cross"][1] / found.theory[1], pulls


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sky", choices=["cmbs4", "so"])
    parser.add_argument("--data")
    parser.add_argument("--frame", default="native")
    parser.add_argument("--skies", type=int, default=16)
    parser.add_argument("--first", type=int, default=0)
    args = parser.parse_args()
    grid, rows = np.array([50, 70, 95, 140, 190] if args.sky == "cmbs4" else [35, 55, 75, 95]), []
    for seed in range(args.first, args.first + args.skies):
        sky = bmode_skies.cmbs4_face(seed) if args.sky == "cmbs4" else bmode_skies.so_patch(args.data, 0, seed)
        ell, *curves = errors(sky, args.frame)
        rows.append([curve[np.abs(ell[:, None] - grid).argmin(axis=0)] for curve in curves])
    cross, nulled, stated, pulls = np.moveaxis(rows, 1, 0)
    np.set_printoptions(precision=3, suppress=True)
    print("in the bin nearest to ℓ =", grid, "\ncross: bias over lensing", cross.mean(axis=0))
    print("nulled_cross: bias", nulled.mean(axis=0), "±", nulled.std(axis=0, ddof=1) / len(rows) ** 0.5)
    print(
        "one sky's stated error", stated.mean(axis=0), "\nrms of difference / error", np.sqrt(np.mean(pulls**2, axis=0))
    )
