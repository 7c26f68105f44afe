"""Time and peak memory of each command, and of the same work through the API.

    python benchmarks/commands.py [--nside 64 512] [--fields T QU] [--bands 4 15] [--only predict weights ...]

Four bands are Planck's, and fifteen LiteBIRD's. Networks train for a few steps only: what they have learnt doesn't
change what they cost.
"""

import argparse
import contextlib
import importlib
import itertools
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path

from measure import Cost, command

from cmbnet.resources import describe_cpu

INSTRUMENTS = {4: "planck", 15: "litebird"}
PARTS = ("start", "simulate", "train", "predict", "components", "weights", "analyses", "load")


def _job(folder, name, *arguments):
    os.chdir(folder)
    with contextlib.redirect_stdout(sys.stderr):  # training's progress
        return getattr(importlib.import_module("api_jobs"), name)(*arguments)


@cache
def _worker():
    return ProcessPoolExecutor(1, mp_context=get_context("spawn"))


def api(name, *arguments):
    """What one of api_jobs.py returns. They share a process, whose memory isn't counted against the commands."""
    return _worker().submit(_job, Path.cwd(), name, *arguments).result()


def row(label, by_command, by_api=None):
    beside = f"{by_api.seconds:7.2f} s {by_api.cpu_seconds:7.2f} CPU s" if isinstance(by_api, Cost) else by_api or ""
    print(f"  {label:<40}{by_command}   {beside}", flush=True)


def start():
    row("cmbnet --help", command("--help"))
    row("a config error", command("train", "nside=100", expect=1))
    for count in (60, 600):
        row(
            f"simulate, {count} skies at Nside 64",
            command("simulate", "nside=64", f"skies.train={count - 20}", f"data_dir=d{count}"),
        )


class Size:
    """Each method is one of the `PARTS`."""

    def __init__(self, nside, fields, instrument, simulations):
        self.fields, self.instrument, self.simulations = fields, instrument, simulations
        self.survey = [f"instrument={instrument}", f"nside={nside}", f"fields={fields}"]
        self.survey += ["skies.train=1", "skies.val=1", "skies.test=2"]
        self.files, *self.halves = api("write_bands", self.survey)
        self.maps = [f"maps=[{','.join(self.files)}]", "pixel_window=false"]

    def simulate(self):
        row("simulate, 4 skies", command("simulate", *self.survey, "data_dir=fresh"), api("simulate", self.survey))

    def train(self):
        short, bare = [*self.survey, "model.steps=20", "trainer.validations=1"], ["baselines=[]", "paired_skies=0"]
        row(
            "train, 20 steps (command: and evaluate)",
            command("train", *short, *bare, "out=run"),
            api("train", short, "api-run"),
        )
        row("evaluate, 2 skies", command("evaluate", "ckpt=run", *bare, "out=scores"), api("evaluate", "run", {}))
        row("compare, 2 runs", command("compare", "runs=[run,scores]"), api("compare", ["run", "scores"]))
        row(
            "predict, hybrid",
            command("predict", "ckpt=run", *self.maps),
            api("clean", self.files, self.fields, {"model": "run"}),
        )

    def predict(self):
        self._predict("the shipped network", {})
        self._predict("nilc", {"method": "nilc"})

    def components(self):
        for component in ("y", "dust", "foregrounds")[self.fields != "T" :]:
            self._predict(component, {"component": component})

    def weights(self):
        for number, file in itertools.product(range(self.simulations), self.files):
            Path(f"sims/{number}").mkdir(parents=True, exist_ok=True)
            Path(f"sims/{number}/{file}").hardlink_to(file)
        for name, method in (("the shipped network", []), ("nilc", ["method=nilc"])):
            fit = command(
                "predict", f"instrument={self.instrument}", f"fields={self.fields}", *self.maps, *method, "out=fit"
            )
            many = command("predict", "weights=fit", "maps=sims", "pixel_window=false", "out=many")
            gain = f"{fit.seconds * self.simulations / many.seconds:.1f}x as fast a sky as the fit's {fit}"
            row(f"weights=, {self.simulations} skies, {name}", many, gain)

    def analyses(self):
        if self.fields == "T":
            by_command = command("reconstruct", "map=truth.fits", "mask=galactic")
            row("reconstruct", by_command, api("reconstruct", "truth.fits"))
            return
        halves = f"halves=[[{','.join(self.halves[0])}],[{','.join(self.halves[1])}]]"
        by_command = command("bmodes", f"instrument={self.instrument}", *self.maps, halves)
        row("bmodes", by_command, api("bmodes", self.files, self.halves, self.instrument))

    def load(self):
        plain = api("plain_load", self.survey, self.files)
        for name, steps in (("hybrid", 100), ("unet5_paper", 2), ("unet8_paper", 2)):
            load, one_pass, repeats = api("load", [*self.survey, "scale=standard", f"model={name}"], steps)
            against = "" if name == "hybrid" else f"; {plain / load:.1f}x healpy and NumPy"
            row(f"load, {name}", f"{load:.4f} s, {load / (repeats * one_pass):.1%} of a step{against}")

    def _predict(self, label, options):
        options = {"instrument": self.instrument, "fields": self.fields} | options
        by_command = command("predict", *self.maps, *map("=".join, options.items()))
        row(f"predict, {label}", by_command, api("clean", self.files, self.fields, options))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--nside", type=int, nargs="+", default=[64, 512])
    parser.add_argument("--fields", choices=("T", "QU"), nargs="+", default=["T", "QU"])
    parser.add_argument("--bands", type=int, choices=INSTRUMENTS, nargs="+", default=list(INSTRUMENTS))
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    parser.add_argument("--simulations", type=int, default=100, help="the skies that go through saved weights")
    args = parser.parse_args()
    if "start" in args.only:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            start()
    parts = [part for part in PARTS[1:] if part in args.only]
    for nside, fields, bands in itertools.product(args.nside, args.fields, args.bands) if parts else ():
        print(f"\nNside {nside}, {fields}, {bands} bands, sky=random, {describe_cpu()}: by command, and by API")
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            size = Size(nside, fields, INSTRUMENTS[bands], args.simulations)
            for part in parts:
                getattr(size, part)()


if __name__ == "__main__":
    main()
