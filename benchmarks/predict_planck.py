"""Time and peak memory of `cmbnet predict` on four stand-ins for Planck's ten-column frequency maps.

The reading alone is also timed beside plain healpy: read_map, map2alm and alm2map. Each contender has a process of its
own. At Nside 2048 the files take 8 GB in the temporary folder, and making one takes 5 GB of memory.
"""

import argparse
import runpy
import tempfile
from pathlib import Path

import numpy as np
from measure import alone, seconds

from cmbnet.instrument.files import load_instrument
from cmbnet.resources import describe_cpu

PLANCK = load_instrument("planck").select()


def write_files(paths, nside):
    from cmbnet.sky.cmb import fiducial_spectra
    from cmbnet.sphere.transforms import filter_alm, pixel_sin_latitude, synthesis, white_alm
    from cmbnet.units import pixel_arcmin

    write_planck = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "stand_ins.py"))["write_planck"]
    rng, lmax = np.random.default_rng(0), min(3 * nside - 1, 2000)
    cmb = filter_alm(white_alm(lmax, rng), np.sqrt(fiducial_spectra(lmax)[0]))
    for path, band, beam, dust_uk in zip(paths, PLANCK.bands, PLANCK.beams(lmax), (5, 12, 40, 300), strict=True):
        iqu = rng.standard_normal((3, 12 * nside**2), np.float32) * (band.depth_uk_arcmin / pixel_arcmin(nside))
        iqu[0] += synthesis(filter_alm(cmb, beam), nside)[0] + dust_uk / (np.abs(pixel_sin_latitude(nside)) + 0.02)
        iqu[:, rng.integers(iqu.shape[1], size=20)] = np.nan
        write_planck(path, iqu, round(band.ghz))


def read_with_healpy(paths, nside):
    import healpy as hp

    return [hp.alm2map(hp.map2alm(np.nan_to_num(hp.read_map(path)), 3 * nside - 1), nside) for path in paths]


def read_with_cmbnet(paths, nside):
    from cmbnet.observations import read_observations

    return read_observations(paths, PLANCK, nside=nside)


def predict(paths, options):
    from cmbnet.cli.main import main

    main(["predict", f"maps=[{','.join(map(str, paths))}]", f"out={paths[0].parent / 'out'}", *options])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--file-nside", type=int, default=2048)
    parser.add_argument("--nside", type=int, default=512, help="the working resolution")
    parser.add_argument("--ckpt", help="also predict with this model")
    args = parser.parse_args()
    nilc = ["method=nilc", "instrument=planck"]
    jobs = {
        f"read to Nside {args.nside}, healpy": (read_with_healpy, args.nside),
        f"read to Nside {args.nside}, cmbnet": (read_with_cmbnet, args.nside),
        f"predict method=nilc nside={args.nside}": (predict, [*nilc, f"nside={args.nside}"]),
        f"predict method=nilc nside={args.nside} fields=QU": (predict, [*nilc, f"nside={args.nside}", "fields=QU"]),
        "predict method=nilc": (predict, nilc),
    }
    if args.ckpt:
        jobs["predict ckpt=..."] = (predict, [f"ckpt={args.ckpt}"])
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"HFI_SkyMap_{name}.fits") for name in PLANCK.names]
        alone(write_files, paths, args.file_nside)
        results = {name: alone(seconds, job, paths, option) for name, (job, option) in jobs.items()}
    print(f"\nFour ten-column files at Nside {args.file_nside} (CMB, a dust slab and white noise), {describe_cpu()}")
    for name, (taken, peak_gb) in results.items():
        print(f"{name:<42} {taken:7.1f} s {peak_gb:6.2f} GB")
    plain, ours = (taken for taken, _ in list(results.values())[:2])
    print(f"reading is {plain / ours:.1f}x as fast as plain healpy")


if __name__ == "__main__":
    main()
