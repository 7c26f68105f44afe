"""Wall time and peak memory of each command, and of the same work through the API.

    python benchmarks/commands.py [--nside 64 512] [--fields T QU] [--no-peer]

Networks train for a few steps only: what they have learnt doesn't change what they cost. For T, the plain baseline of
predict and evaluate is healpy around BROOM's needlet ILC. simulate.py and train_step.py have the baselines of
simulation and training; compare has none.
"""

import argparse
import importlib
import os
import tempfile

from measure import alone, command

from cmbnet.resources import describe_cpu


def _job(name, *arguments):
    return getattr(importlib.import_module("api_jobs"), name)(*arguments)


def api(name, *arguments):
    return alone(_job, name, *arguments)


def row(label, by_command=None, by_api=None):
    cells = ("{:9.2f} s {:5.2f} GB".format(*each) if each else " " * 20 for each in (by_command, by_api))
    print(f"  {label:<40}{''.join(cells)}", flush=True)
    return by_command, by_api


def one_size(nside, fields, *, peer):
    print(f"\nNside {nside}, {fields}, four Planck bands, sky=random, {describe_cpu()}\n{'command':>53}{'API':>20}")
    run, scores = f"run-{nside}-{fields}", f"scores-{nside}-{fields}"
    survey = [f"nside={nside}", f"fields={fields}", "skies.train=1", "skies.val=1", "skies.test=2"]
    short = [*survey, "model.steps=20", "trainer.validations=1"]
    alone_and_unpaired = ["baselines=[]", "paired_skies=0"]
    row("simulate, 4 skies", command("simulate", *survey), api("simulate", survey))
    trained = command("train", *short, *alone_and_unpaired, f"out={run}")
    row("train, 20 steps (command: and evaluate)", trained, api("train", short, f"api-{run}"))
    scored = command("evaluate", f"ckpt={run}", *alone_and_unpaired, f"out={scores}")
    _, (evaluate, _) = row("evaluate, 2 skies (command: and report)", scored, api("evaluate", run))
    row("compare, 2 runs", command("compare", f"runs=[{run},{scores}]"), api("compare", [run, scores]))

    files, _ = api("write_bands", survey)
    maps = f"maps=[{','.join(files)}]"
    (predict, _), (clean, _) = row("predict, hybrid", command("predict", f"ckpt={run}", maps), api("clean", run))
    nilc = command("predict", "method=nilc", "instrument=planck", f"fields={fields}", maps)
    _, (nilc, _) = row("predict, nilc", nilc, api("clean_with_nilc", survey))
    if peer and fields == "T":
        (read, broom, write, score), peak = api("plain_pipeline", survey, files)
        row("BROOM's needlet ILC", None, (broom, peak))
        print(f"  arrays to array, against BROOM: hybrid {broom / clean:.1f}x, nilc {broom / nilc:.1f}x")
        print(f"  cmbnet predict, against healpy and BROOM with no report: {(read + broom + write) / predict:.2f}x")
        print(f"  evaluate(), against BROOM and healpy's spectra: {2 * (read + broom + score) / evaluate:.2f}x")

    plain, _ = api("plain_load", survey, files)
    for name, steps in (("hybrid", 100), ("unet5_paper", 2), ("unet8_paper", 2)):
        (load, one_pass, repeats), peak = api("load", [*survey, "scale=standard", f"model={name}"], steps)
        against = "" if name == "hybrid" else f"; {plain / load:.1f}x healpy and NumPy"
        print(f"  load, {name}: {load:.4f} s, {load / (repeats * one_pass):.1%} of a step of ", end="")
        print(f"{repeats} × {one_pass:.3f} s, {peak:.2f} GB{against}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--nside", type=int, nargs="+", default=[64, 512])
    parser.add_argument("--fields", choices=("T", "QU"), nargs="+", default=["T", "QU"])
    parser.add_argument("--no-peer", action="store_true", help="leave BROOM out")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        row("cmbnet --help", command("--help"))
        row("a config error", command("train", "nside=100", expect=1))
        few, many = (command("simulate", "nside=64", f"skies.train={n - 20}", f"data_dir=d{n}") for n in (60, 600))
        row("simulate, 60 skies at Nside 64", few)
        row("simulate, 600 skies at Nside 64", many)
        print(f"  ten times the skies: {many[0] / few[0]:.1f}x the time and {many[1] / few[1]:.2f}x the memory")
        for nside in args.nside:
            for fields in args.fields:
                one_size(nside, fields, peer=not args.no_peer)


if __name__ == "__main__":
    main()
