"""The work that commands.py and against_broom.py time through the Python API, and its plain baselines."""

from pathlib import Path

import healpy as hp
import numpy as np
import torch
from broom_peer import FOUR_BANDS, broom_nilc
from measure import cost, seconds

import cmbnet
from cmbnet.api import compare_into
from cmbnet.cleaners.networks import build_network
from cmbnet.cli.launch import compose_run
from cmbnet.resources import keep_freed_memory
from cmbnet.simulation.noise import open_noise
from cmbnet.simulation.skies import open_skies
from cmbnet.training import fit
from cmbnet.training.module import Separator

DATA = Path("data")
_LONG_SECONDS = 1


def _warm(function, *arguments, **options):
    """The median `Cost` of five calls after one that loads and allocates; or of the second alone, if they are long."""
    function(*arguments, **options)
    costs = [cost(function, *arguments, **options)]
    costs += [cost(function, *arguments, **options) for _ in range(4 * (costs[0].seconds < _LONG_SECONDS))]
    return sorted(costs)[len(costs) // 2]


def _read(files, fields="T"):
    return np.array([hp.read_map(file, 0 if fields == "T" else (1, 2)) for file in files], np.float32)


def simulate(overrides):
    survey = compose_run(overrides).survey
    return cost(lambda: [open_skies(survey, split, Path("api-data")) for split in ("train", "val", "test")])


def train(overrides, out):
    return cost(fit.train, compose_run(overrides), out, data_dir="api-data")


def evaluate(run, options):
    model = cmbnet.load_model(run, device="cpu")
    return _warm(cmbnet.evaluate, model, data_dir=DATA, baselines=[], paired_skies=0, **options)


def compare(runs):
    return cost(compare_into, Path("api-comparison"), runs)


def write_bands(overrides):
    """The first test sky's files, those of its halves, and truth.fits."""
    survey = compose_run(overrides).survey
    sky, cmb = map(survey.layout().unflatten, open_skies(survey, "test", DATA).read(0))
    noise, difference = (open_noise(survey, DATA).draw("test", 0, draw) for draw in range(2))

    def write(name, values):
        columns = values if survey.fields == "T" else [values[0], *values]
        hp.write_map(name, columns, coord="G", column_units="uK_CMB", dtype=np.float32, overwrite=True)
        return name

    write("truth.fits", cmb)
    return [
        [write(f"{kind}_{name}.fits", band) for name, band in zip(survey.observed.names, maps, strict=True)]
        for kind, sign in (("band", 0), ("first", 1), ("second", -1))
        for maps in [sky + noise + sign * difference]
    ]


def clean(files, fields, options):
    """From arrays to array."""
    if "model" in options:
        options["model"] = cmbnet.load_model(options["model"])
    return _warm(cmbnet.clean, _read(files, fields), pixel_window=False, **options)


def bmodes(files, halves, instrument):
    maps, *halves = (_read(each, "QU") for each in (files, *halves))
    return cost(cmbnet.bmodes, maps, instrument, halves=halves, pixel_window=False)


def reconstruct(path):
    return cost(cmbnet.reconstruct, path, "galactic")


def broom(files):
    """The `Cost` of BROOM from arrays to array, and of healpy's reading the maps and scoring the result."""
    maps, truth = _read(files), hp.read_map("truth.fits")
    if hp.get_nside(truth) > 128:
        broom_nilc(hp.ud_grade(maps, 32), *FOUR_BANDS)
        cleaning = cost(broom_nilc, maps, *FOUR_BANDS)
    else:
        cleaning = _warm(broom_nilc, maps, *FOUR_BANDS)
    return cleaning, cost(lambda: [hp.anafast(hp.remove_dipole(each)) for each in (truth, _read(files)[0] - truth)])


def plain_load(overrides, files):
    """One sky from FITS files, with white noise from NumPy, flattened."""
    survey = compose_run(overrides).survey
    layout, rng, field = survey.layout(), np.random.default_rng(0), 0 if survey.fields == "T" else (1, 2)

    def load():
        *maps, cmb = (hp.read_map(file, field) for file in (*files, "truth.fits"))
        return layout.flatten(maps + rng.normal(size=np.shape(maps))), layout.flatten(cmb)

    return _warm(load).seconds


def load(overrides, steps):
    """Seconds to read a batch and draw its noise, and for one optimiser step on it; and the steps that a batch gets."""
    keep_freed_memory()
    run = compose_run([*overrides, "trainer=cpu"])
    network = build_network(run.model.network, run.survey)
    batches, module, batch = network.training_batches(DATA, size=run.model.batch), Separator(network, run), {}
    optimizers, _ = module.configure_optimizers()

    def read(draw):
        batch.update(batches.finish({name: torch.as_tensor(x) for name, x in batches[draw].items()}))

    def learn():
        estimate = network(batch["images"], batch["kept"])
        module.loss(estimate, batch["cmb"], batch["kept"], scale_uk=1.0).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    times = [(seconds(read, draw), seconds(learn)) for draw in range(2 * steps)]
    return *np.mean(times[steps:], axis=0), run.model.repeats
