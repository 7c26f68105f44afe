"""cmbnet's speed against BROOM's needlet ILC, side by side, on one sky=random of Planck's four bands in T.

    python benchmarks/against_broom.py [--nside 64 512]

Each side is timed after its imports and a first call, or as a new process from FITS files to a written map.
BROOM's side of an evaluation is its cleaning, with healpy's reading and spectra of the truth and residual, twice.
"""

import argparse
import os
import tempfile
from pathlib import Path

from commands import api
from measure import command, program

from cmbnet.resources import describe_cpu

PEER = Path(__file__).resolve().with_name("broom_peer.py")
METHODS = {"the shipped network": {}, "nilc": {"method": "nilc"}}


def row(label, theirs, ours):
    print(f"  {label:<58}{theirs:8.2f}{ours:8.3f}{theirs / ours:7.1f}x", flush=True)


def one_size(nside):
    print(f"\nNside {nside}, {describe_cpu()}\n{'BROOM, s':>68}{'cmbnet':>8}")
    survey = ["instrument=planck_ideal", f"nside={nside}", "skies.train=1", "skies.val=1", "skies.test=2"]
    files, *_ = api("write_bands", survey)
    cleaning, scoring = api("broom", files)
    for name, options in METHODS.items():
        ours = api("clean", files, "T", {"instrument": "planck_ideal", **options})
        row(f"arrays to array, {name}", cleaning.seconds, ours.seconds)

    def typical(run, *arguments):
        times = sorted(run(*arguments).seconds for _ in range(3 if nside <= 128 else 1))
        return times[len(times) // 2]

    whole = typical(program, PEER, "broom.fits", *files)
    for name, options in METHODS.items():
        given = ["instrument=planck_ideal", f"maps=[{','.join(files)}]", *map("=".join, options.items())]
        for report in ("false", "true"):
            ours = typical(command, "predict", *given, "pixel_window=false", f"report={report}", "out=cleaned")
            row(f"cmbnet predict report={report}, {name}", whole, ours)

    if nside <= 128:
        api("train", [*survey, "model.steps=20", "trainer.validations=1"], run := f"run-{nside}")
        for name, options in (("analysis_mask=None", {"analysis_mask": None}), ("with the cut sky's scores", {})):
            ours = api("evaluate", run, options)
            row(f"evaluate() of a hybrid, {name}", 2 * (cleaning.seconds + scoring.seconds), ours.seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--nside", type=int, nargs="+", default=[64, 512])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for nside in args.nside:
            one_size(nside)


if __name__ == "__main__":
    main()
