"""`cmbnet train`."""

import time
from pathlib import Path
from typing import Any

from cmbnet.cli.config import build_survey, describe
from cmbnet.cli.evaluate import PairedSkies, evaluate_run
from cmbnet.ilc import IlcName
from cmbnet.settings import Settings
from cmbnet.training.settings import Run


class _Options(Settings):
    data_dir: str
    baselines: tuple[IlcName, ...]
    paired_skies: PairedSkies


def build_run(config: dict[str, Any]) -> Run:
    """The run of a `train` configuration. The scale gives the steps and the batch that the model leaves open."""
    model = dict(config["model"])
    if budgets := config["scale"]["budgets"].get(model["name"]):
        budget = budgets["full" if config["region"] == "full" else "patch"]
        model |= {key: value for key, value in budget.items() if model[key] is None}
    return Run.parse(
        {"survey": build_survey(config), "model": model} | {key: config[key] for key in ("trainer", "labels")}
    )


def run(config: dict[str, Any], out: Path) -> None:
    started = time.perf_counter()
    options = _Options.parse({key: config[key] for key in _Options.model_fields})
    settings = build_run(config)
    labels, model = settings.labels, settings.model
    print(f"experiment={labels['experiment']}, scale={labels['scale']}, {describe(settings.survey)}")
    print(f"model={model.name}, {model.steps} steps of batch {model.batch}, out={out}", flush=True)

    from cmbnet.training.fit import train

    data_dir = Path(options.data_dir).expanduser()
    if best := train(settings, out, data_dir=data_dir):
        evaluate_run(best, out, data_dir=data_dir, baselines=options.baselines, paired_skies=options.paired_skies)
        print(f"Checkpoint: {best}\nCurves: tensorboard --logdir {out}\nTook {time.perf_counter() - started:.0f} s")
