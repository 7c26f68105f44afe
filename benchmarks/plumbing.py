"""Why cmbnet streams map files and computes Gaussian beams itself: each way's cost, in a fresh process.

python benchmarks/plumbing.py [NSIDE]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

WRITE = """
import numpy as np
from astropy.io import fits
values = np.random.default_rng(0).standard_normal(12 * {nside}**2, np.float32)
names = "I_STOKES Q_STOKES U_STOKES HITS II_COV IQ_COV IU_COV QQ_COV QU_COV UU_COV".split()
table = fits.BinTableHDU.from_columns([fits.Column(name, "E", array=values) for name in names])
table.header.update(ORDERING="NESTED", NSIDE={nside})
table.writeto(path)
"""
WAYS = {
    "one column of a Planck map, in RING order": {
        "cmbnet": "from cmbnet.sphere.fits import open_table; open_table(path).read([1])",
        "healpy": "import healpy; healpy.read_map(path)",
        "healpy, memmap": "import healpy; healpy.read_map(path, memmap=True)",
        "astropy, memmap": "from astropy.io import fits; from cmbnet.sphere.ordering import to_ring; "
        "to_ring(fits.getdata(path, memmap=True).field(0).astype('f4'))",
    },
    "a Gaussian beam, with its imports": {
        "cmbnet": "from cmbnet.sphere.beams import gaussian_beam; gaussian_beam(5, 6143)",
        "healpy": "import healpy; healpy.gauss_beam(0.00145, 6143)",
    },
}
MEASURE = """
import resource, sys, time
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
print(f"{time.process_time():6.2f} CPU s {peak:7.0f} MB")
"""


def run(code: str, path: Path) -> str:
    command = [sys.executable, "-c", f"path = {str(path)!r}\n{code}\n{MEASURE}"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.rstrip()


def main() -> None:
    nside = int(sys.argv[1]) if len(sys.argv) > 1 else 2048
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "map.fits"
        run(WRITE.format(nside=nside), path)
        print(f"Nside {nside}")
        for job, ways in WAYS.items():
            print(job)
            for name, code in ways.items():
                print(f"  {name:16}{run(code, path)}")


if __name__ == "__main__":
    main()
