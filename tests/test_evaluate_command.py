"""`evaluate` and `compare` from the command line, on a trained run."""

import csv
import json
import runpy
import shutil
import sys
from pathlib import Path

import healpy as hp
import numpy as np
import pytest

from cmbnet.cli.main import main
from cmbnet.inference import load_model

EXAMPLES = Path(__file__).parents[1] / "examples"
FORMAT_1 = Path(__file__).parent / "fixtures" / "metrics-format-1.json"


@pytest.fixture
def evaluate(trained, data_dir, tmp_path, monkeypatch):
    """Evaluate a copy of the trained run, at `run` in the working folder, without the slow parts."""
    shutil.copytree(trained, tmp_path / "run", ignore=shutil.ignore_patterns("tensorboard"))
    (tmp_path / "data").symlink_to(data_dir)
    monkeypatch.chdir(tmp_path)
    quick = {"ckpt": "run", "baselines": "[]", "paired_skies": 0, "report": "false"}
    return lambda *flags, **options: main(["evaluate", *flags, *(f"{k}={v}" for k, v in (quick | options).items())])


def read(path):
    return json.loads(Path(path).read_bytes())


def summary(*runs):
    main(["compare", f"runs=[{','.join(map(str, runs))}]", "out=table", "report=false"])
    assert [path.name for path in Path("table").glob("[!.]*")] == ["summary.csv"]
    with Path("table/summary.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_a_runs_own_scores_are_replaced_only_by_the_same(evaluate):
    evaluate(out="run")
    own = read("run/metrics.json")
    changes = {"sky": "fixed", "skies": 3, "seed": 1, "baselines": "[ilc]", "paired_skies": 2, "mask": "galactic"}
    for key, value in (changes | {"analysis_mask": "other.fits", "ckpt": "run/checkpoints/last.ckpt"}).items():
        with pytest.raises(SystemExit, match="holds a training run"):
            evaluate(out="run", **{key: value})
    with pytest.raises(SystemExit, match="results of `cmbnet train`"):
        main(["compare", "runs=run", "out=run"])
    assert read("run/metrics.json") == own
    evaluate(out="run")
    assert read("run/metrics.json")["mse_uk2"] == own["mse_uk2"]


def test_the_example_cleaner_is_scored_beside_the_ilc(evaluate, monkeypatch, capsys):
    monkeypatch.syspath_prepend(EXAMPLES)
    evaluate(out="scores", baselines="[nilc,{_target_:own_cleaner.TemplateFit}]")
    assert [path.name for path in Path("scores").glob("[!.]*")] == ["metrics.json"]
    metrics = read("scores/metrics.json")
    assert list(metrics["methods"]) == ["hybrid", "nilc", "template_fit"]
    own = metrics["methods"]["template_fit"]
    assert own["latitude_rms_uk"][9] < 0.4 * metrics["input_latitude_rms_uk"]["100"][9]

    monkeypatch.setattr(sys, "argv", ["own_cleaner.py", "run"])
    runpy.run_path(str(EXAMPLES / "own_cleaner.py"), run_name="__main__")
    assert f"template_fit: {own['rms_uk']:.1f} µK" in capsys.readouterr().out


def test_a_users_own_simulations_are_scored_as_healpy_would(evaluate, trained):
    runpy.run_path(str(EXAMPLES / "own_simulations.py"))["write_skies"](Path("1.10"), count=2, nside=16)
    evaluate(out="scores", sky="folder", paired_skies=2, **{"sky.folder": "1.10", "sky.noisy": "true"})
    metrics = read("scores/metrics.json")
    sky = Path("1.10/sky_0000")
    cleaned = load_model(trained).clean([hp.read_map(file) for file in sorted(sky.glob("band_*.fits"))]).cmb[0]
    expected = np.mean(hp.remove_dipole(cleaned.astype(float) - hp.read_map(sky / "truth.fits")) ** 2)
    assert metrics["methods"]["hybrid"]["sky_mse_uk2"][0] == pytest.approx(expected, rel=0.05)
    assert metrics["skies"] == 2 and metrics["checks"]["transfer"]["value"] < 5


def test_swept_values_are_columns(evaluate):
    evaluate("-m", out="sweep", mask="null,galactic")
    rows = summary("sweep")
    assert [(row["run"], row["mask"], float(row["sky_fraction"]) < 1) for row in rows] == [
        ("mask=galactic", "galactic", True),
        ("mask=null", "null", False),
    ]


def test_metrics_of_format_1_compare_with_a_training_sweeps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(FORMAT_1, "released.json")
    swept = read(FORMAT_1)
    swept["provenance"][0] |= {"model.lr": "0.01", "noise.alpha": "-1.5", "seed": "5", "nside": "16"}
    Path("swept.json").write_text(json.dumps(swept))
    first, second = summary("released.json", "swept.json")
    assert float(first["ilc_mse_uk2"]) == swept["methods"]["ilc"]["mse_uk2"]
    keys = ("model.lr", "noise.alpha", "swept_seed", "seed", "nside")
    assert [[row[key] for key in keys] for row in (first, second)] == [
        ["", "", "", "0", "16"],
        ["0.01", "-1.5", "5", "0", "16"],
    ]
    main(["compare", "runs=released.json", "out=table"])
    assert "1 run compared" in Path("table/report.html").read_text(encoding="utf-8")
