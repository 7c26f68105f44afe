"""`cmbnet train`."""

import time
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from cmbnet.cli.evaluate import Baselines, PairedSkies, evaluate_run
from cmbnet.resources import keep_freed_memory, wait_briefly
from cmbnet.settings import Settings
from cmbnet.simulation.building import build_survey, describe
from cmbnet.simulation.skies import SPLITS, require_room
from cmbnet.training.settings import Run


class Options(Settings):
    """The keys of conf/train.yaml that aren't a `Run`'s."""

    data_dir: Annotated[Path, AfterValidator(Path.expanduser)]
    baselines: Baselines
    paired_skies: PairedSkies
    report: bool = True


def build_run(config: dict[str, Any]) -> Run:
    """The run of a `train` configuration. The scale gives the steps and the batch that the model leaves open."""
    model, budgets = dict(config["model"]), config["scale"]["budgets"]
    if budget := budgets.get(model["name"]) or budgets.get(model["network"].get("kind")):
        sizes = budget["full" if config["region"] == "full" else "patch"]
        model |= {key: value for key, value in sizes.items() if model.get(key) is None}
    given = {key: config[key] for key in ("trainer", "init", "logger", "callbacks", "labels") if key in config}
    return Run.parse({"survey": build_survey(config), "model": model} | given)


def run(config: dict[str, Any], out: Path) -> None:
    started = time.perf_counter()
    wait_briefly()
    options = Options.parse({key: config[key] for key in Options.model_fields if key in config})
    settings, data_dir = build_run(config), options.data_dir
    labels, model = settings.labels, settings.model
    _, network = model.network.with_source(None)
    own_skies = getattr(model.network, "random_instruments", False)
    require_room(settings.survey, data_dir, splits=["test"] if own_skies else SPLITS)

    # These take seconds to import, which a mistake in the options shouldn't wait for.
    from cmbnet.training.cluster import is_first_rank
    from cmbnet.training.fit import train

    if is_first_rank(settings.trainer):
        print(f"experiment={labels['experiment']}, scale={labels['scale']}, {describe(settings.survey)}")
        print(f"model={model.name}, {model.steps} steps of batch {model.batch}, out={out}", flush=True)
    keep_freed_memory()
    if settings.init == "builtin" and "builtin" not in options.baselines:
        options = options.replace(baselines=(*options.baselines, "builtin"))
    if best := train(settings, out, data_dir=data_dir):
        evaluate_run(best, out, command="train", network=network, **dict(options))
        print(f"Checkpoint: {best}")
        if "tensorboard" in settings.logger:
            print(f"Curves: tensorboard --logdir {out}")
        print(f"Took {time.perf_counter() - started:.0f} s")
