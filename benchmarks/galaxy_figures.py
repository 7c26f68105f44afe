"""Redraw the figures of docs/simulation.md. PySM's templates come from PYSM_LOCAL_DATA, or are downloaded."""

import argparse
from pathlib import Path

from cmbnet.cli.config import group
from cmbnet.io.atomic import replacing
from cmbnet.report import galaxy
from cmbnet.sky.settings import Randomization, Sky


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs/images")
    parser.add_argument("--nside", type=int, default=64, help="of the comparison with PySM: that of its templates")
    parser.add_argument("--spectra-nside", type=int, default=256, help="of the randomization figure")
    options = parser.parse_args()
    pysm, fixed = Sky(kind="pysm"), Sky(kind="fixed")
    rows = {"PySM": (pysm, 0), "fixed": (fixed, 0), "random 1": (Sky(), 1), "random 2": (Sky(), 2)}
    cases = {f"case {i}": Randomization.parse(group("randomization", f"case{i}")) for i in range(1, 6)}
    figures = {
        "galaxy_maps": galaxy.galaxy_maps(rows, options.nside),
        "galaxy_resemblance": galaxy.resemblance({"sky=pysm": pysm, "sky=fixed": fixed}, options.nside),
        "galaxy_randomization": galaxy.randomization_spectra(pysm, cases, options.spectra_nside),
    }
    for name, figure in figures.items():
        with replacing(options.out / f"{name}.png") as scratch:
            figure.savefig(scratch, dpi=100)
        print(options.out / f"{name}.png")


if __name__ == "__main__":
    main()
