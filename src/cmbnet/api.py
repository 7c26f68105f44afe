"""Commands whose work spans several packages, each as one function that writes its folder of results."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cmbnet.errors import CmbnetError
from cmbnet.ilc import METHODS
from cmbnet.io.atomic import read_json
from cmbnet.io.results import check_out, writing
from cmbnet.report.run_table import RunTable
from cmbnet.report.runs import read_runs

if TYPE_CHECKING:
    from cmbnet.evaluation import Evaluation


def evaluate_into(
    out: Path, checkpoints: Sequence[Path], *, command: str = "evaluate", report: bool = True, **options: Any
) -> Evaluation:
    """Evaluate, and write the scores and their report to `out`. `options` go to `cmbnet.evaluate`."""
    from cmbnet.inference import find_checkpoint

    files = [find_checkpoint(path) for path in checkpoints]
    if command == "evaluate" and (out / "run.json").exists():
        if not _repeats_run(out, files, options):
            raise CmbnetError(f"{out} holds a training run, whose own scores this would replace: choose another out=")
        command = "train"
    inputs = [*files, *(mask for key in ("mask", "analysis_mask") if isinstance(mask := options.get(key), str | Path))]
    check_out(out, command, inputs)

    from cmbnet.evaluation import evaluate
    from cmbnet.report.evaluation import write_evaluation

    evaluation = evaluate(files, **options)
    write_evaluation(evaluation, out, report=report, command=command, inputs=inputs)
    return evaluation


def _repeats_run(run: Path, files: list[Path], options: dict[str, Any]) -> bool:
    """Whether this is the evaluation that the training run ended with, or would have."""
    if [file.resolve() for file in files] != [(run / "checkpoints" / "best.ckpt").resolve()]:
        return False
    if any(options.get(key) is not None for key in ("sky", "skies", "mask", "seed")):
        return False
    if options.get("analysis_mask", "galactic") != "galactic":
        return False
    if not (run / "metrics.json").exists():
        return True
    match read_json(run / "metrics.json", fix="delete it"):
        case {"model": model, "methods": dict(methods), "skies": int(skies), "paired_skies": paired_skies}:
            same_methods = list(methods) == [model, *options.get("baselines", METHODS)]
            return same_methods and paired_skies == min(options.get("paired_skies", 3), skies)
    return False


def compare_into(out: Path, paths: Sequence[Path | str], *, report: bool = True) -> RunTable:
    """Write summary.csv and a report of the evaluations in or under `paths` to `out`."""
    runs = read_runs(paths)
    table = RunTable(runs)
    with writing(out, "compare", paths) as folder:
        table.write_csv(folder / "summary.csv")
        if report:
            from cmbnet.report.compare import comparison_page

            comparison_page(runs).write(folder)
    return table
