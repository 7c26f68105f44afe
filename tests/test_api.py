"""The names that users import."""

import importlib
import re
import runpy
import subprocess
import sys
from pathlib import Path

import healpy as hp
import numpy as np
import pytest

import cmbnet
from cmbnet.metrics.maps import high_latitude
from cmbnet.simulation.noise import open_noise
from cmbnet.simulation.skies import Simulator

ROOT = Path(__file__).parents[1]
RELEASED = {
    "cmbnet.cli.launch": "compose_run",
    "cmbnet.cutsky": "Estimator Method QmlSpectrum Response galactic_bar rank",
    "cmbnet.evaluation": "evaluate",
    "cmbnet.ilc": "clean fit",
    "cmbnet.inference": "load_model",
    "cmbnet.instrument.files": "load_instrument",
    "cmbnet.nets.unet": "UNet",
    "cmbnet.observations": "read_observations",
    "cmbnet.prediction": "compare predict spectra",
    "cmbnet.report.bands": "band_choice",
    "cmbnet.report.evaluation": "write_evaluation",
    "cmbnet.simulation.skies": "Simulator open_skies",
    "cmbnet.sphere.fits": "read_map",
    "cmbnet.sphere.spectra": "SpectrumEstimator",
    "cmbnet.store": "Store",
    "cmbnet.training.fit": "train",
    "cmbnet.training.settings": "Run",
}


@pytest.mark.parametrize(("module", "names"), RELEASED.items())
def test_the_imports_that_released_docs_show_still_work(module, names):
    assert all(callable(getattr(importlib.import_module(module), name)) for name in names.split())


@pytest.mark.parametrize("name", cmbnet.__all__)
def test_each_public_name_is_there(name):
    assert callable(getattr(cmbnet, name)) and name in dir(cmbnet)


def test_the_reference_lists_exactly_the_public_names():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8").partition("## Glossary")[0]
    assert sorted(re.findall(r"^\| `(\w+)", page, re.MULTILINE)) == sorted(cmbnet.__all__)


def test_the_guide_points_to_every_example():
    page = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
    examples = {path.name for path in (ROOT / "examples").glob("[!._]*")}
    assert set(re.findall(r"\(\.\./examples/([\w.]+)", page)) == examples


def test_importing_cmbnet_loads_nothing():
    script = "import sys, cmbnet; assert not hasattr(cmbnet, 'other') and not {'numpy', 'hydra'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_notebook_example_recovers_the_cmb(compose, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    survey = compose("nside=32").survey
    bands, truth = Simulator(survey).simulate("test", 0)
    for name, sky in zip(survey.observed.names, bands + open_noise(survey, tmp_path).draw("test", 0), strict=True):
        hp.write_map(f"band_{name}.fits", sky[0], column_units="uK_CMB", coord="G")
    monkeypatch.setattr(sys, "argv", ["in_a_notebook.py", "band_*.fits"])
    runpy.run_path(str(ROOT / "examples" / "in_a_notebook.py"))
    error = (hp.read_map("cmb.fits") - truth[0])[high_latitude(32)]
    assert np.std(error) < 0.06 * truth.std() and Path("cmb.png").stat().st_size > 10_000


def test_a_notebook_trains_and_evaluates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sizes = "nside=16 skies.train=4 skies.val=2 skies.test=2 model.steps=2 model.batch=2 trainer.validations=1"
    best = cmbnet.train(f"experiment=quiet_pair {sizes} out=1.10", config_dir=ROOT / "examples" / "my_configs")
    assert best == tmp_path / "1.10" / "checkpoints" / "best.ckpt"
    by_path, by_model = (
        cmbnet.evaluate(model, baselines="ilc", paired_skies=0).metrics for model in ("1.10", cmbnet.load_model(best))
    )
    assert by_path["mse_uk2"] == by_model["mse_uk2"] and by_path["bands"] == ["143", "217"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1.10", "data"]
