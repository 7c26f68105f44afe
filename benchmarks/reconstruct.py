"""How long a cut-sky reconstruction takes, from scratch and through a prepared estimator.

python benchmarks/reconstruct.py [--nside 512] [--maps 1000]
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import seconds

from cmbnet.cutsky import Estimator, Method
from cmbnet.report.text import columns
from cmbnet.resources import describe_cpu
from cmbnet.rng import generator
from cmbnet.sky.cmb import fiducial_spectra
from cmbnet.sphere.fits import write_map
from cmbnet.sphere.masks import galactic_mask
from cmbnet.sphere.transforms import filter_alm, synthesis, white_alm


def through_api(method, skies, mask, theory_cl, count):
    """Seconds for one map from scratch, and for each further map. The same few skies go round, to fit in memory."""
    start = time.perf_counter()
    estimator = Estimator(mask, theory_cl, method)
    estimator.alm(skies[0])
    anew = time.perf_counter() - start
    rounds = -(-count // len(skies))
    return anew, sum(seconds(estimator.alm, skies) for _ in range(rounds)) / (rounds * len(skies))


def through_command(sky, *overrides):
    with tempfile.TemporaryDirectory() as folder:
        write_map(Path(folder) / "sky.fits", sky[None], fwhm_arcmin=0, pixel_window=False)
        command = [Path(sys.executable).with_name("cmbnet"), "reconstruct", "map=sky.fits", "out=out", *overrides]
        return seconds(subprocess.run, command, cwd=folder, check=True, capture_output=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--nside", type=int, default=512)
    parser.add_argument("--maps", type=int, default=1000)
    arguments = parser.parse_args()
    nside, theory_cl = arguments.nside, fiducial_spectra(2048)[0]
    lmax = min(3 * nside - 1, 2048)
    alm = white_alm(lmax, generator(0, "benchmark"), shape=(10 if nside <= 512 else 2, 1))
    skies, mask = synthesis(filter_alm(alm, np.sqrt(theory_cl[: lmax + 1])), nside)[:, 0], galactic_mask(nside)

    rows = []
    for setting in ("paper", "fine"):
        anew, prepared = through_api(Method(setting=setting), skies, mask, theory_cl, arguments.maps)
        commands = [through_command(skies[0], f"setting={setting}", f"compare={flag}") for flag in ("false", "true")]
        rows.append([setting, anew, 1000 * prepared, anew / prepared, *commands])
    print(f"Top-hat Wiener, simulated CMB, Nside {nside}, built-in mask, {arguments.maps} maps, {describe_cpu()}")
    header = ["setting", "from scratch, s", "prepared, ms per map", "ratio", "command, s", "with comparisons, s"]
    print(columns(header, rows))
    peaks = [resource.getrusage(who).ru_maxrss / 1e6 for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    print("Peak memory: {:.1f} GB through the API, {:.1f} GB by command".format(*peaks))


if __name__ == "__main__":
    main()
