"""Finding the evaluations of many runs."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cmbnet.errors import CmbnetError
from cmbnet.metrics import FORMAT_VERSION


def read_runs(paths: Sequence[Path | str]) -> dict[str, dict[str, Any]]:
    """Name -> metrics of each evaluation in or under `paths`, named by what sets their folders apart."""
    found: dict[Path, dict[str, Any]] = {}
    for path in (Path(path).expanduser() for path in paths):
        files = [path] if path.is_file() else sorted(path.rglob("metrics.json"), key=_natural)
        runs = {file.resolve(): metrics for file in files if (metrics := _read(file))}
        if not runs:
            cause = "holds no evaluation's metrics.json" if path.exists() else "doesn't exist"
            raise CmbnetError(f"{path} {cause}: give the out= folder of `cmbnet train` or `cmbnet evaluate`")
        found |= runs
    if not found:
        raise CmbnetError("there is nothing to compare: give a sweep's folder or a list of runs")
    places = [file.parent if file.name == "metrics.json" else file for file in found]
    root = Path(os.path.commonpath([place.parent for place in places]))
    return {str(place.relative_to(root)): metrics for place, metrics in zip(places, found.values(), strict=True)}


def _natural(path: Path) -> list[str]:
    """Job 2 of a sweep comes before job 10."""
    return [re.sub(r"\d+", lambda number: number[0].zfill(12), part) for part in path.parts]


def _read(file: Path) -> dict[str, Any] | None:
    """None for the metrics.json of another command."""
    try:
        metrics = json.loads(file.read_bytes())
    except ValueError as error:
        raise CmbnetError(f"{file} is not JSON ({error}): evaluate that run again") from None
    if not isinstance(metrics, dict) or not {"format_version", "methods", "checks"} <= metrics.keys():
        return None
    if metrics["format_version"] != FORMAT_VERSION:
        raise CmbnetError(
            f"{file} has format {metrics['format_version']}, not {FORMAT_VERSION}: evaluate that run again"
        )
    return metrics
