"""Accuracy and speed of cmbnet's ILCs beside BROOM's needlet ILC, scored by an independent tool.

On real WMAP9 maps against Planck's SMICA, and on a simulated Planck-like sky against its true CMB.
"""

import argparse
import os
import runpy
import time
from functools import partial
from pathlib import Path

import healpy as hp
import numpy as np
from broom_peer import broom_nilc

from cmbnet import ilc
from cmbnet.resources import describe_cpu
from cmbnet.sphere.beams import gaussian_beam
from cmbnet.sphere.transforms import nside_of

WMAP_GHZ = {"K": 22.8, "Ka": 33.0, "Q": 40.7, "V": 60.7, "W": 93.3}
PLANCK_FWHM_ARCMIN = {100: 9.66, 143: 7.27, 217: 5.01, 353: 4.86}


def ours(maps, ghz, fwhm_arcmin, target_fwhm_arcmin, *, method):
    lmax = 3 * nside_of(maps) - 1
    beams = np.stack([gaussian_beam(fwhm, lmax) for fwhm in fwhm_arcmin])
    return ilc.clean(maps[:, None], beams, gaussian_beam(target_fwhm_arcmin, lmax), method=method)[0]


def compare(title, inputs, score, columns, *, peer):
    """Print each method's scores and its time from arrays to array, imports aside."""
    methods = {name: partial(ours, method=name) for name in ilc.METHODS} | ({"BROOM": broom_nilc} if peer else {})
    print(f"\n{title}, Nside {nside_of(inputs[0])}, {describe_cpu()}")
    print(f"{'method':8}" + "".join(f"{column:>24}" for column in (*columns, "seconds")))
    seconds = {}
    for name, method in methods.items():
        method(hp.ud_grade(inputs[0], 64), *inputs[1:])
        start = time.perf_counter()
        cleaned = method(*inputs)
        seconds[name] = time.perf_counter() - start
        scores = score(cleaned)
        print(f"{name:8}" + "".join(f"{value:24.2f}" for value in (*map(scores.get, columns), seconds[name])))
    if peer:
        print(f"nilc is {seconds['BROOM'] / seconds['nilc']:.1f}x as fast as BROOM")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--score", type=Path, required=True, help="a script that defines score(cleaned, truth, mask)")
    parser.add_argument("--reference", type=Path, help="a folder of band_100.fits ... band_353.fits and truth.fits")
    parser.add_argument("--data", type=Path, default=os.environ.get("CMBNET_SKY_DATA"), help="the real sky data")
    parser.add_argument("--no-peer", action="store_true", help="leave BROOM out")
    args = parser.parse_args()
    if not (args.data or args.reference):
        parser.error("give --data, --reference or both")
    score = runpy.run_path(str(args.score))["score"]
    if args.data:
        maps = [1e3 * hp.read_map(args.data / f"wmap9/wmap_band_smth_imap_r7_9yr_{band}_v5.fits") for band in WMAP_GHZ]
        smica = hp.read_map(args.data / "planck/map_smica_nside_128.fits")
        mask = hp.read_map(args.data / "masks/com_mask_cutoff_0.9_nside_128.fits")
        inputs = np.array(maps, np.float32), list(WMAP_GHZ.values()), [60.0] * len(maps), 60.0
        columns = "in_mask_rms_uk", "full_sky_rms_uk"
        compare("WMAP9 against SMICA", inputs, partial(score, truth=smica, mask=mask), columns, peer=not args.no_peer)
    if args.reference:
        maps = [1e6 * hp.read_map(args.reference / f"band_{ghz}.fits") for ghz in PLANCK_FWHM_ARCMIN]
        truth = hp.read_map(args.reference / "truth.fits")
        inputs = np.array(maps, np.float32), list(PLANCK_FWHM_ARCMIN), list(PLANCK_FWHM_ARCMIN.values()), 7.27
        columns = "full_sky_mse_uk2", "high_latitude_mse_uk2"
        compare("The reference sky", inputs, partial(score, truth=truth), columns, peer=not args.no_peer)


if __name__ == "__main__":
    main()
