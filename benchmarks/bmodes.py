"""The bias, scatter, errors and limits of r over many simulated skies, and the foregrounds that are left.

    bmodes.py random                     LiteBIRD on Galaxies of sky=random
    bmodes.py script --script FILE       LiteBIRD on a script's skies: see bmode_skies.scripted
    bmodes.py so --data DIR              so_sat on the patch of DIR/so/norm_nHits_SA_35FOV.fits

It runs only those steps of `cmbnet.bmodes` that r depends on.
"""

import argparse
from functools import partial

import bmode_skies
import healpy as hp
import numpy as np
from broom_peer import broom_nilc

import cmbnet
from cmbnet.calibration import measure
from cmbnet.observations import Observations
from cmbnet.prediction.inputs import Inputs
from cmbnet.sky.theory import Theory
from cmbnet.sphere.masks import apodize
from cmbnet.sphere.transforms import filter_alm, synthesis
from cmbnet.tensors.analysis import Measured
from cmbnet.tensors.given import Given
from cmbnet.tensors.inference import upper_limit
from cmbnet.tensors.settings import Analysis

RESIDUAL_LMAX = 129


def measured(instrument, halves, pixel_window, mask=None, hits=None, input_frame=None):
    inputs = Inputs(
        None, instrument, method="nilc", fields="QU", halves=halves, input_frame=input_frame, frame="native"
    )
    given = Given.read(inputs, mask, hits, pixel_window=pixel_window, calibrate=False)
    return Measured(given, measure(given.whole.band_limited()).correction, Analysis())


def accuracy(sky_of, r, seeds):
    print("seed, then r, r_sigma, r_upper_95 and r without a residual, all × 1000; χ², degrees of freedom")
    rows = []
    for seed in seeds:
        fit = measured(**sky_of(r, seed).arguments()).fit
        values = 1e3 * np.array([fit.r, fit.r_sigma, upper_limit(*fit.profile()), fit.without_residual()])
        rows.append([*values, *fit.chi2()])
        print(f"{seed:4}", *(f"{value:7.2f}" for value in rows[-1]), flush=True)
    estimate, sigma, limit, plain, chi2, dof = np.transpose(rows)
    error, scatter = estimate - 1e3 * r, estimate.std(ddof=1)
    print(
        f"r = {r}, {len(rows)} skies, × 1000: bias {error.mean():.2f} ± {scatter / len(rows) ** 0.5:.2f}, "
        f"scatter {scatter:.2f}, mean r_sigma {sigma.mean():.2f}, rms error / r_sigma "
        f"{np.sqrt(np.mean((error / sigma) ** 2)):.2f}, median limit {np.median(limit):.2f}, "
        f"covered {np.mean(limit >= 1e3 * r):.0%}, bias without a residual {plain.mean() - 1e3 * r:.2f}, "
        f"χ² / dof {chi2.sum() / dof.sum():.2f}"
    )


def as_r(residual, noise, mask, fwhm_arcmin):
    """The r that a residual's BB passes for, with weights for a sky of lensing and noise alone. By healpy."""
    window, ell = apodize(mask, 3), np.arange(2, RESIDUAL_LMAX + 1)
    scale = np.mean(window**2) * hp.gauss_beam(np.radians(fwhm_arcmin / 60), RESIDUAL_LMAX, pol=True)[ell, 2] ** 2
    left, noisy = (
        hp.anafast([0 * window, *(m * window)], lmax=RESIDUAL_LMAX)[2, ell] / scale for m in (residual, noise)
    )
    theory = Theory.planck_2018(RESIDUAL_LMAX)
    smooth = np.exp(np.polyval(np.polyfit(np.log(ell), np.log(noisy), 3, w=np.sqrt(ell)), np.log(ell)))
    weights = (2 * ell + 1) * theory.tensor[ell] / (theory.lensing[ell] + smooth) ** 2
    whole, above = (
        weights[part] @ left[part] / (weights[part] @ theory.tensor[ell][part]) for part in (ell > 0, ell > 13)
    )
    return whole, above


def residuals(sky_of, seeds, broom):
    """Each method is fitted to the whole sky, and then applied to its foregrounds and to its noise."""
    rows = {}
    for seed in seeds:
        sky = sky_of(0, seed)
        instrument, mask, noise = sky.instrument, sky.options["mask"], sky.noise.mean(axis=0)
        parts, total = np.stack([sky.foregrounds, noise]).astype(np.float32), sky.cmb + sky.foregrounds + noise
        found = measured(**sky.arguments())
        beam, nside = found.deconvolution.target_beam, hp.get_nside(mask)
        own = found.made.apply(found.deconvolution.bands(Observations.of(parts[0], instrument, mask)))
        left = {"bmodes": synthesis(filter_alm(np.stack([own, found.made.cmb.noise]), beam), nside)}
        for label, kept in {"nilc": mask, "nilc on the whole sky": None}.items():
            weights = cmbnet.clean(total, instrument, method="nilc", mask=kept, pixel_window=False)
            left[label] = [cmbnet.clean(part, weights=weights, pixel_window=False).cmb for part in parts]
        if broom:
            bands = [[band.ghz for band in instrument.bands], [band.fwhm_arcmin for band in instrument.bands]]
            left["BROOM"] = broom_nilc(total, *bands, instrument.target_fwhm_arcmin, fgds=parts[0], noise=parts[1])
        for label, maps in left.items():
            rows.setdefault(label, []).append(as_r(*maps, mask, instrument.target_fwhm_arcmin))
        print(seed, {label: (1e3 * np.array(row[-1])).round(2).tolist() for label, row in rows.items()}, flush=True)
    for label, row in rows.items():
        whole, above = 1e3 * np.mean(row, axis=0)
        print(f"{label}: foregrounds as r × 1000: {whole:.2f} from ℓ = 2, {above:.2f} from ℓ = 14")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sky", choices=["random", "script", "so"])
    parser.add_argument("--script")
    parser.add_argument("--data")
    parser.add_argument("--r", type=float, default=0)
    parser.add_argument("--skies", type=int, default=30)
    parser.add_argument("--first", type=int, default=0, help="seed. The design was chosen on random's 100 to 119")
    parser.add_argument("--residuals", action="store_true", help="compare the foregrounds left with nilc's instead")
    parser.add_argument("--broom", action="store_true", help="and with BROOM's")
    args = parser.parse_args()
    source = {
        "random": bmode_skies.random_galaxy,
        "script": partial(bmode_skies.scripted, args.script),
        "so": partial(bmode_skies.so_patch, args.data),
    }[args.sky]
    chosen = range(args.first, args.first + args.skies)
    residuals(source, chosen, args.broom) if args.residuals else accuracy(source, args.r, chosen)
