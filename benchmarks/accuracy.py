"""The error and time of cmbnet's methods beside BROOM's needlet ILC. The README's table is from here.

    python benchmarks/accuracy.py [--planck RUN] [--wmap9 RUN] [--data FOLDER] [--reference FOLDER]

The RUNs are of `cmbnet train scale=standard` with experiment=four_band and wmap9. Without them the hybrid is left out.
"""

import argparse
import os
import time
from functools import partial
from pathlib import Path

import healpy as hp
import numpy as np
from broom_peer import broom_nilc
from calibration import FOUR, simulated

from cmbnet import clean, ilc, load_instrument, load_model
from cmbnet.metrics.maps import high_latitude
from cmbnet.report.text import columns
from cmbnet.resources import describe_cpu

PYSM_SKIES = 3


def mse(residual, region):
    """The mean square in a region, less its monopole and dipole there. healpy fits those, not the code under test."""
    return np.mean(hp.remove_dipole(np.where(region, residual.astype(float), hp.UNSEEN))[region] ** 2)


def methods_for(instrument, run, *, peer):
    """Each method as a function from (band, pixel) maps to the (pixel,) CMB."""

    def ours(maps, **how):
        return clean(maps, **how).cmb[0]

    methods = {name: partial(ours, instrument=instrument, method=name) for name in ilc.METHODS}
    if run:
        methods["hybrid"] = partial(ours, model=load_model(run))
    if peer:
        ghz = [band.ghz for band in instrument.bands]
        fwhm = [instrument.smoothed_fwhm_arcmin or band.fwhm_arcmin for band in instrument.bands]
        methods["BROOM"] = lambda maps: broom_nilc(maps, ghz, fwhm, instrument.target_fwhm_arcmin)
    return methods


def compare(title, skies, methods, regions, *, power=1.0):
    """Print each method's mean MSE, to that power, over (maps, truth) skies, and its best time from arrays to array."""
    rows, seconds = [], {}
    for name, method in methods.items():
        errors, times = [], []
        for maps, truth in skies:
            start = time.perf_counter()
            cleaned = method(maps)
            times.append(time.perf_counter() - start)
            errors.append([mse(cleaned - truth, region) for region in regions.values()])
        seconds[name] = min(times)
        rows.append([name, *np.mean(errors, axis=0) ** power, seconds[name]])
    print(f"\n{title}, {describe_cpu()}\n{columns(['method', *regions, 'seconds'], rows)}", flush=True)
    if "BROOM" in seconds:
        print(f"nilc is {seconds['BROOM'] / seconds['nilc']:.1f}x as fast as BROOM")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--planck", type=Path, help="a run of experiment=four_band")
    parser.add_argument("--wmap9", type=Path, help="a run of experiment=wmap9")
    parser.add_argument("--data", type=Path, default=os.environ.get("CMBNET_SKY_DATA"), help="WMAP9, SMICA, the mask")
    parser.add_argument("--reference", type=Path, help="also a Planck-like sky from elsewhere: band_*.fits, truth.fits")
    parser.add_argument("--no-peer", action="store_true", help="leave BROOM out")
    args = parser.parse_args()

    if args.data:
        wmap = load_instrument("wmap9")
        maps = [1e3 * hp.read_map(args.data / f"wmap9/wmap_band_smth_imap_r7_9yr_{b}_v5.fits") for b in wmap.names]
        smica = hp.read_map(args.data / "planck/map_smica_nside_128.fits")
        mask = hp.read_map(args.data / "masks/com_mask_cutoff_0.9_nside_128.fits") > 0.5
        regions = {"common mask": mask, "full sky": np.ones_like(mask)}
        methods = methods_for(wmap, args.wmap9, peer=not args.no_peer)
        twice = [(np.array(maps, np.float32), smica)] * 2  # the first time has the imports
        compare("WMAP9 against SMICA, Nside 128, rms in µK", twice, methods, regions, power=0.5)

    methods = methods_for(FOUR, args.planck, peer=not args.no_peer)
    regions = {"full sky": np.ones(12 * 512**2, bool), "|b| > 20°": high_latitude(512)}
    skies = [simulated(FOUR, 512, index, sky={"kind": "pysm"}) for index in range(PYSM_SKIES)]
    skies = [(maps[:, 0], truth[0]) for maps, truth in skies]
    compare(f"{PYSM_SKIES} skies of sky=pysm, Nside 512, MSE in µK²", skies, methods, regions)
    if args.reference:
        maps = np.array([1e6 * hp.read_map(args.reference / f"band_{name}.fits") for name in FOUR.names], np.float32)
        truth = hp.read_map(args.reference / "truth.fits")
        compare("The reference sky, Nside 512, MSE in µK²", [(maps, truth)], methods, regions)


if __name__ == "__main__":
    main()
