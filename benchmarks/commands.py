"""Wall time and peak memory of each command, and of the same work through the API.

    python benchmarks/commands.py [--nside 64 512] [--fields T QU] [--no-peer]

Networks train for a few steps only: what they have learnt doesn't change what they cost. The hybrid's cleaning is set
beside BROOM's needlet ILC, and the loader beside the training step that it feeds.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import healpy as hp
import numpy as np
import torch
from broom_peer import broom_nilc

from cmbnet.cli.launch import compose_run
from cmbnet.evaluation import evaluate
from cmbnet.inference import load_model
from cmbnet.nets.network import Network
from cmbnet.resources import describe_cpu, keep_freed_memory
from cmbnet.simulation.noise import open_noise
from cmbnet.simulation.skies import Simulator
from cmbnet.training.data import SkyData
from cmbnet.training.losses import pixel_loss

# A child's peak memory starts from its parent's, so a small process stands between this one and the command.
MEASURE = """import resource, subprocess, sys, time
start = time.perf_counter()
code = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).returncode
print(code, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6)"""


def command(label, *arguments, expect=0):
    output = subprocess.check_output([sys.executable, "-c", MEASURE, sys.executable, "-m", "cmbnet", *arguments])
    code, seconds, peak_gb = map(float, output.split())
    if code != expect:
        sys.exit(f"cmbnet {' '.join(arguments)} ended with status {code:.0f}")
    print(f"  {label:<44} {seconds:7.2f} s {peak_gb:5.2f} GB", flush=True)
    return seconds, peak_gb


def timed(label, function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    seconds = time.perf_counter() - start
    print(f"  {label:<44} {seconds:7.2f} s", flush=True)
    return seconds


def loader_share(overrides, steps):
    """Reading a batch and drawing its noise, over that plus the forward and backward passes of one optimiser step."""
    run = compose_run([*overrides, "trainer=cpu"])
    data = SkyData(run, Path("data"))
    network = Network(run.model.network, bands=len(run.survey.observed.bands), fields=run.survey.fields)
    times = []
    for draw in range(2 * steps):
        start = time.perf_counter()
        batch = {name: torch.as_tensor(x) for name, x in data.training[draw].items()}
        batch = data.transfer_batch_to_device(batch, torch.device("cpu"), 0)
        loaded = time.perf_counter()
        estimate = network(batch["images"], batch["kept"])
        pixel_loss(run.model.loss, estimate.cmb - batch["cmb"], estimate.sigma, scale_uk=1.0).mean().backward()
        times.append((loaded - start, time.perf_counter() - loaded))
    load, step = np.mean(times[steps:], axis=0)
    print(f"  {'load, ' + run.model.name:<44} {load:7.3f} s = {load / step:.0%} of a {step:.3f} s pass", flush=True)


def one_size(nside, fields, *, peer):
    print(f"Nside {nside}, {fields}, four Planck bands, sky=random, {describe_cpu()}")
    run = f"run-{nside}-{fields}"
    survey = [f"nside={nside}", f"fields={fields}", "skies.train=2", "skies.val=1", "skies.test=2"]
    command("cmbnet simulate, 5 skies", "simulate", *survey)
    short = ["model.steps=20", "trainer.validations=1", "baselines=[]"]
    command("cmbnet train, 20 steps and its evaluation", "train", *survey, *short, f"out={run}")
    command("cmbnet evaluate, 2 skies and 3 ILCs", "evaluate", f"ckpt={run}", f"out={run}-scores")
    command("cmbnet compare, 2 runs", "compare", f"runs=[{run},{run}-scores]")

    model = load_model(run, device="cpu")
    instrument = model.survey.observed
    maps = Simulator(model.survey).simulate("test", 0)[0] + open_noise(model.survey, Path("data")).draw("test", 0)
    for band, values in zip(instrument.names, maps, strict=True):
        columns = values if fields == "T" else [values[0], *values]
        hp.write_map(f"{band}.fits", columns, coord="G", column_units="uK_CMB", dtype=np.float32, overwrite=True)
    files = f"maps=[{','.join(f'{band}.fits' for band in instrument.names)}]"
    command("cmbnet predict, hybrid", "predict", f"ckpt={run}", files)
    command("cmbnet predict, nilc", "predict", "method=nilc", "instrument=planck", f"fields={fields}", files)

    timed("evaluate(), 2 skies and 3 ILCs", evaluate, model, data_dir=Path("data"))
    ours = timed("Model.clean()", model.clean, maps)
    if peer and fields == "T":
        ghz, fwhm = zip(*((band.ghz, band.fwhm_arcmin) for band in instrument.bands), strict=True)
        theirs = timed("BROOM's needlet ILC", broom_nilc, maps[:, 0], ghz, fwhm, instrument.target_fwhm_arcmin)
        print(f"  the hybrid is {theirs / ours:.1f}x as fast as BROOM")
    for name, steps in (("hybrid", 100), ("unet5", 2), ("unet8", 2)):
        loader_share([*survey, "scale=standard", f"model={name}"], steps)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--nside", type=int, nargs="+", default=[64, 512])
    parser.add_argument("--fields", choices=("T", "QU"), nargs="+", default=["T", "QU"])
    parser.add_argument("--no-peer", action="store_true", help="leave BROOM out")
    args = parser.parse_args()
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        print("Start-up")
        command("cmbnet --help", "--help")
        command("a config error", "train", "nside=100", expect=1)
        print("Ten times the skies, Nside 64")
        few, many = (
            command(f"cmbnet simulate, {n} skies", "simulate", "nside=64", f"skies.train={n - 20}", f"data_dir=d{n}")
            for n in (60, 600)
        )
        print(f"  {many[0] / few[0]:.1f}x the time and {many[1] / few[1]:.2f}x the memory")
        for nside in args.nside:
            for fields in args.fields:
                one_size(nside, fields, peer=not args.no_peer)


if __name__ == "__main__":
    main()
