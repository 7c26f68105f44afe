"""`cmbnet evaluate`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt

from cmbnet.api import evaluate_into
from cmbnet.errors import CmbnetError
from cmbnet.ilc import METHODS
from cmbnet.report.summary import summary
from cmbnet.resources import keep_freed_memory
from cmbnet.settings import Settings


def _listed(value: Any) -> Any:
    return [] if value is None else value if isinstance(value, list | tuple) else [value]


def _check_baselines(baselines: tuple[Any, ...]) -> tuple[Any, ...]:
    """A mistake in a user's method mustn't wait until training has ended, so it is built once now."""
    names = (*METHODS, "builtin")
    if wrong := [each for each in baselines if each not in names and not isinstance(each, dict)]:
        raise ValueError(f"there is no {wrong[0]}: choose from {', '.join(names)}, or give {{_target_:my.Method}}")
    if len({each for each in baselines if isinstance(each, str)}) < len(baselines):
        from cmbnet.evaluation.contenders import build_baselines

        build_baselines(baselines)
    return baselines


PairedSkies = Annotated[int, Field(ge=2)] | Literal[0]
Baselines = Annotated[tuple[Any, ...], BeforeValidator(_listed), AfterValidator(_check_baselines)]
"""ILCs by name, and users' own cleaners by `_target_`."""


class Options(Settings):
    """The keys of conf/evaluate.yaml."""

    ckpt: Annotated[tuple[str, ...], BeforeValidator(_listed)]
    network: str | dict[str, Any] | None = None
    data_dir: str
    sky: dict[str, Any] | None = None
    skies: Annotated[int, Field(ge=2)] | None
    paired_skies: PairedSkies
    baselines: Baselines
    mask: str | None
    analysis_mask: str | None
    seed: NonNegativeInt | None
    labels: dict[str, str] = Field(default_factory=dict)
    report: bool = True


def run(config: dict[str, Any], out: Path) -> None:
    options = dict(Options.parse(config))
    if not options["ckpt"]:
        raise CmbnetError("give ckpt=FILE_OR_RUN: a checkpoint, or the out= folder of `cmbnet train`")
    evaluate_run(out=out, **options)


def evaluate_run(ckpt: Path | Sequence[Path | str], out: Path, *, report: bool = True, **options: Any) -> None:
    """Call `evaluate_into`, and print the key figures."""
    keep_freed_memory()
    evaluation = evaluate_into(out, [Path(path) for path in _listed(ckpt)], report=report, **options)
    print(f"{summary(evaluation.metrics)}\nScores: {out / 'metrics.json'}")
    if report:
        print(f"Report: {out / 'report.html'}")
