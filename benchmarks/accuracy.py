"""The error and time of cmbnet's methods beside BROOM's needlet ILC. The README's table is from here.

    python benchmarks/accuracy.py [--data FOLDER] [--realistic FOLDER] [--reference FOLDER] [--planck RUN] [--ilcs]

`--realistic` and `--reference` are Planck-like skies that were made without cmbnet: band_*.fits and truth.fits. The
first has nine bands with Planck's bandpasses and beams, and the second is four bands as `planck_ideal` sees them.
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

from cmbnet import clean, load_instrument, load_model
from cmbnet.metrics.maps import high_latitude
from cmbnet.observations import observe
from cmbnet.report.text import columns
from cmbnet.resources import describe_cpu
from cmbnet.sphere.transforms import nside_of


def mse(residual, region):
    """The mean square in a region, less its monopole and dipole there. healpy fits those, not the code under test."""
    return np.mean(hp.remove_dipole(np.where(region, residual.astype(float), hp.UNSEEN))[region] ** 2)


def with_broom(maps, instrument):
    """BROOM takes only centre frequencies and Gaussian beams."""
    ghz = [band.ghz for band in instrument.bands]
    fwhm = [instrument.smoothed_fwhm_arcmin or band.fwhm_arcmin for band in instrument.bands]
    return broom_nilc(maps[:, 0] if maps.shape[1] == 1 else maps, ghz, fwhm, instrument.target_fwhm_arcmin)


def compare(title, maps, truth, instrument, args, *, mask=None, run=None, pixel_window=False):
    """Print each method's MSE, or with a `mask` its rms, and its time from arrays to array."""
    ours = partial(clean, maps, pixel_window=pixel_window)
    methods = {"builtin": partial(ours, instrument)}
    methods |= {name: partial(ours, instrument, method=name) for name in ["nilc", *["hilc", "ilc"] * args.ilcs]}
    if run:
        methods[run.name] = partial(ours, model=load_model(run))
    if not args.no_peer:
        methods["BROOM"] = partial(with_broom, maps, instrument)
    inner = high_latitude(nside_of(truth)) if mask is None else mask
    regions = {"full sky": np.ones_like(inner), "|b| > 20°" if mask is None else "common mask": inner}
    rows, seconds, sigmas = [], {}, {}
    for name, method in methods.items():
        start = time.perf_counter()
        result = method()
        seconds[name] = time.perf_counter() - start
        residual = (result if name == "BROOM" else result.cmb[0]) - truth
        rows.append([name, *(mse(residual, each) ** (1 if mask is None else 0.5) for each in regions.values())])
        rows[-1].append(seconds[name])
        if mask is None and name != "BROOM" and result.cleaned.sigma is not None:
            sigmas[name] = np.abs(hp.remove_dipole(residual.astype(float))) / result.cleaned.sigma[0]
    print(f"\n{title}, {describe_cpu()}\n{columns(['method', *regions, 'seconds'], rows)}")
    for name, errors in sigmas.items():
        for zone, region in (("|b| < 20°", ~inner), ("|b| > 20°", inner)):
            print(
                f"{name} at {zone}: ±σ holds {np.mean(errors[region] < 1):.1%}, ±2σ {np.mean(errors[region] < 2):.1%}"
            )
    if "BROOM" in seconds:
        print(
            *(f"{name} is {seconds['BROOM'] / seconds[name]:.1f}x as fast as BROOM" for name in ("builtin", "nilc")),
            sep="; ",
            flush=True,
        )


def real_maps(args):
    data, wmap = args.data, load_instrument("wmap9")
    files = [data / f"wmap9/wmap_band_smth_imap_r7_9yr_{band}_v5.fits" for band in wmap.names]
    files += [
        data / f"planck/{name}.fits"
        for name in ("HFI_100_smoothed_1deg_n128", "p545_dgsm_128_1deg", "p857_dgsm_128_1deg")
    ]
    planck = [
        band.replace(beam=None, pol_beam=None) for band in load_instrument("planck").select(("100", "545", "857")).bands
    ]
    both = wmap.replace(bands=[*wmap.bands, *planck])
    maps = observe(files, both, unit=[*[None] * 6, "MJy/sr", "MJy/sr"]).maps
    smica = hp.read_map(data / "planck/map_smica_nside_128.fits")
    mask = hp.read_map(data / "masks/com_mask_cutoff_0.9_nside_128.fits") > 0.5
    for title, instrument in (("WMAP9", wmap), ("WMAP9 with Planck's 100, 545 and 857 GHz", both)):
        own = maps[: len(instrument.bands)]
        compare(
            f"{title} against SMICA, Nside 128, rms in µK", own, smica, instrument, args, mask=mask, pixel_window=True
        )


def from_folder(title, folder, instrument, args, **options):
    maps = observe([folder / f"band_{name:0>3}.fits" for name in instrument.names], instrument).maps
    title = f"{title}, {len(maps)} bands, Nside {nside_of(maps)}, MSE in µK²"
    compare(title, maps, hp.read_map(folder / "truth.fits"), instrument, args, **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=os.environ.get("CMBNET_SKY_DATA"), help="real maps and a mask")
    parser.add_argument("--realistic", type=Path)
    parser.add_argument("--reference", type=Path)
    parser.add_argument("--planck", type=Path, help="a run for Planck's four bands, to score on the realistic sky too")
    parser.add_argument("--ilcs", action="store_true", help="score the harmonic and pixel ILCs too")
    parser.add_argument("--no-peer", action="store_true", help="leave BROOM out")
    args = parser.parse_args()

    small = simulated(FOUR, 32, 0)[0]  # so that no time includes an import
    clean(small, FOUR, pixel_window=False)
    if not args.no_peer:
        with_broom(small, FOUR)

    if args.data:
        real_maps(args)
    if args.realistic:
        planck = load_instrument("planck")
        from_folder("The realistic sky", args.realistic, planck.select(planck.names), args, pixel_window=True)
        from_folder("The realistic sky", args.realistic, planck.select(), args, pixel_window=True, run=args.planck)
    if args.reference:
        from_folder("The reference sky", args.reference, FOUR, args)
    if not (args.realistic or args.reference):
        maps, truth = simulated(FOUR, 512, 0, sky={"kind": "pysm"})
        compare("A sky of sky=pysm, 4 bands, Nside 512, MSE in µK²", maps, truth[0], FOUR, args)


if __name__ == "__main__":
    main()
