"""The work that commands.py times through the Python API, and its plain baselines. Each job returns its seconds."""

from pathlib import Path

import healpy as hp
import numpy as np
import torch
from broom_peer import broom_nilc
from measure import seconds

from cmbnet import evaluation, prediction
from cmbnet.api import compare_into
from cmbnet.cleaners.networks import build_network
from cmbnet.cli.launch import compose_run
from cmbnet.inference import load_model
from cmbnet.resources import keep_freed_memory
from cmbnet.simulation.noise import open_noise
from cmbnet.simulation.skies import open_skies
from cmbnet.training import fit
from cmbnet.training.module import Separator

DATA = Path("data")


def _test_sky(survey):
    maps, cmb = map(survey.layout().unflatten, open_skies(survey, "test", DATA).read(0))
    return maps + open_noise(survey, DATA).draw("test", 0), cmb


def _warm(function, *arguments, **options):
    """The median of three calls, after one that loads and allocates."""
    return np.median([seconds(function, *arguments, **options) for _ in range(4)][1:])


def simulate(overrides):
    survey = compose_run(overrides).survey
    return sum(seconds(open_skies, survey, split, Path("api-data")) for split in ("train", "val", "test"))


def train(overrides, out):
    return seconds(fit.train, compose_run(overrides), out, data_dir="api-data")


def evaluate(run):
    return seconds(evaluation.evaluate, load_model(run, device="cpu"), data_dir=DATA, baselines=[], paired_skies=0)


def compare(runs):
    return seconds(compare_into, Path("api-comparison"), runs)


def write_bands(overrides):
    survey = compose_run(overrides).survey
    maps, cmb = _test_sky(survey)
    for name, values in (*zip(survey.observed.names, maps, strict=True), ("truth", cmb)):
        columns = values if survey.fields == "T" else [values[0], *values]
        hp.write_map(f"{name}.fits", columns, coord="G", column_units="uK_CMB", dtype=np.float32, overwrite=True)
    return [f"{name}.fits" for name in survey.observed.names]


def clean(run):
    model = load_model(run, device="cpu")
    return _warm(model.clean, _test_sky(model.survey)[0])


def clean_with_nilc(overrides):
    survey = compose_run(overrides).survey
    return _warm(prediction.predict, _test_sky(survey)[0], method="nilc", instrument=survey.observed)


def plain_pipeline(overrides, files):
    """Seconds for healpy to read the bands, BROOM to clean them, and healpy to write the map and to score it."""
    instrument = compose_run(overrides).survey.observed
    ghz, fwhm = zip(*((band.ghz, band.fwhm_arcmin) for band in instrument.bands), strict=True)
    maps, cleaned, truth = [], [], hp.read_map("truth.fits")
    read = seconds(lambda: maps.extend(hp.read_map(file) for file in files))
    broom_nilc(hp.ud_grade(maps, 32), ghz, fwhm, instrument.target_fwhm_arcmin)
    broom = seconds(lambda: cleaned.append(broom_nilc(np.array(maps), ghz, fwhm, instrument.target_fwhm_arcmin)))
    write = seconds(hp.write_map, "plain.fits", cleaned[0], dtype=np.float32, overwrite=True)
    score = seconds(lambda: [hp.anafast(hp.remove_dipole(each)) for each in (truth, cleaned[0] - truth)])
    return read, broom, write, score


def plain_load(overrides, files):
    """One sky from FITS files, with white noise from NumPy, flattened."""
    survey = compose_run(overrides).survey
    layout, rng, field = survey.layout(), np.random.default_rng(0), 0 if survey.fields == "T" else (1, 2)

    def load():
        *maps, cmb = (hp.read_map(file, field) for file in (*files, "truth.fits"))
        return layout.flatten(maps + rng.normal(size=np.shape(maps))), layout.flatten(cmb)

    return _warm(load)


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
