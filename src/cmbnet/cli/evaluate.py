"""`cmbnet evaluate`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, field_validator

from cmbnet.errors import CmbnetError
from cmbnet.ilc import METHODS, IlcName
from cmbnet.resources import keep_freed_memory
from cmbnet.settings import Settings
from cmbnet.sky.settings import Sky

PairedSkies = Annotated[int, Field(ge=2)] | Literal[0]


class Options(Settings):
    """The keys of conf/evaluate.yaml."""

    ckpt: tuple[Path, ...]
    data_dir: Path
    sky: Sky | None = None
    skies: Annotated[int, Field(ge=2)] | None
    paired_skies: PairedSkies
    baselines: tuple[IlcName, ...]
    mask: str | None
    analysis_mask: str
    seed: NonNegativeInt | None

    @field_validator("ckpt", "baselines", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return [str(item) for item in (value if isinstance(value, list) else [value]) if item is not None]


def run(config: dict[str, Any], out: Path) -> None:
    options = dict(Options.parse(config))
    if not options["ckpt"]:
        raise CmbnetError("give ckpt=FILE_OR_RUN: a checkpoint, or the out= folder of `cmbnet train`")
    if (out / "checkpoints").is_dir() and (out / "metrics.json").exists():
        own = all(path.expanduser().resolve().is_relative_to(out.resolve()) for path in options["ckpt"])
        if not own or any(options[key] is not None for key in ("sky", "mask", "seed")):
            raise CmbnetError(f"{out} holds a training run, whose own scores this would replace: choose another out=")
    evaluate_run(out=out, **options)


def evaluate_run(
    ckpt: Path | Sequence[Path], out: Path, *, data_dir: Path, baselines: Sequence[str] = METHODS, **options: Any
) -> dict[str, Any]:
    """Evaluate, write metrics.json, report.html and figures/ under `out`, and print the key figures.

    `options` go to `cmbnet.evaluation.evaluate`.
    """
    from cmbnet.inference import find_checkpoint, load_model

    files = [find_checkpoint(path) for path in ([ckpt] if isinstance(ckpt, Path | str) else ckpt)]
    existing = next(path for path in (out.absolute(), *out.absolute().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise CmbnetError(f"{existing} is not a folder that can be written to: choose another out=")

    from cmbnet.evaluation import evaluate
    from cmbnet.report.evaluation import write_evaluation
    from cmbnet.report.summary import summary

    keep_freed_memory()
    models = [load_model(file) for file in files]
    evaluation = evaluate(models, data_dir=data_dir.expanduser(), baselines=baselines, **options)
    page = write_evaluation(evaluation, out)
    print(f"{summary(evaluation.metrics)}\nScores: {out / 'metrics.json'}\nReport: {page}")
    return evaluation.metrics
