"""Time and peak memory of `cmbnet predict` on stand-ins for Planck's nine frequency maps, in the archive's layout.

    python benchmarks/predict_planck.py [--nside 2048] [--folder DIR] [OPTION ...]

HFI's files have this Nside, and LFI's half of it. The OPTIONs go to the command. At Nside 2048 the files take 11 GB,
and making one takes 5 GB of memory. They are kept for the next run if a folder is given.
"""

import argparse
import runpy
import tempfile
from pathlib import Path

import numpy as np
from measure import alone, command

from cmbnet.instrument.files import load_instrument
from cmbnet.instrument.responses import responses
from cmbnet.resources import describe_cpu

PLANCK = load_instrument("planck")


def write_files(paths, finest):
    """The CMB, white noise, and a mottled slab each of dust and synchrotron."""
    from cmbnet.sky.cmb import fiducial_spectra
    from cmbnet.sphere.transforms import analysis, filter_alm, pixel_sin_latitude, synthesis, truncate_alm, white_alm
    from cmbnet.units import pixel_arcmin

    write_planck = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "stand_ins.py"))["write_planck"]
    rng, lmax, coarse = np.random.default_rng(0), min(3 * finest - 1, 3000), min(finest, 512)
    cmb = filter_alm(white_alm(lmax, rng), np.sqrt(fiducial_spectra(lmax)[0]))
    mottle = filter_alm(white_alm(2 * coarse, rng, shape=(2, 1)), 3 * (np.arange(2 * coarse + 1) + 10.0) ** -1.4)
    slabs = 10 * np.exp(synthesis(mottle, coarse)) / (np.abs(pixel_sin_latitude(coarse)) + 0.02)
    galaxy = truncate_alm(analysis(slabs, 2 * coarse), lmax)
    spectra = responses(PLANCK, ["dust", "synchrotron"]).T.astype(np.float32)
    for path, band, beam, spectrum in zip(paths, PLANCK.bands, PLANCK.beams(lmax), spectra, strict=True):
        nside = finest if band.ghz >= 100 else finest // 2
        iqu = rng.standard_normal((3, 12 * nside**2), np.float32) * (band.depth_uk_arcmin / pixel_arcmin(nside))
        iqu[0] += synthesis(filter_alm(cmb + np.tensordot(spectrum, galaxy, 1), beam), nside)[0]
        iqu[:, rng.integers(iqu.shape[1], size=20)] = np.nan
        write_planck(path, iqu, round(band.ghz))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--nside", type=int, default=2048)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("options", nargs="*")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.folder or Path(scratch)) / f"nside{args.nside}"
        folder.mkdir(parents=True, exist_ok=True)
        paths = [folder / f"SkyMap_{int(name):03}.fits" for name in PLANCK.names]
        if not paths[-1].exists():
            alone(write_files, paths, args.nside)
        given = ["instrument=planck", f"maps={folder}/SkyMap_*.fits", "pixel_window=false", *args.options]
        cost = command("predict", *given, f"out={folder}/out")
    print(f"Nine files at Nside {args.nside // 2} and {args.nside}, {describe_cpu()}: {cost}")


if __name__ == "__main__":
    main()
