"""The jobs of a sweep, and the values that set each apart."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override

from cmbnet.errors import CmbnetError

_LONGEST_NAME = 120


def jobs(overrides: Sequence[str]) -> Iterator[list[str]]:
    """The overrides of each job."""
    choices = [
        [f"{item.get_key_element()}={value}" for value in item.sweep_string_iterator()]
        if item.is_sweep_override()
        else [str(item.input_line)]
        for item in _parse(overrides)
    ]
    return map(list, itertools.product(*choices))


def fixed_keys(overrides: Sequence[str]) -> set[str]:
    """The keys that are given one value for all jobs."""
    return {item.key_or_group for item in _parse(overrides) if not item.is_sweep_override()}


def swept_values(job: Iterable[str], fixed: set[str]) -> dict[str, str]:
    """Key -> value as text, for those of a job's overrides that are not `fixed`."""
    varied = [item for item in _parse(job) if item.key_or_group not in fixed and not item.is_hydra_override()]
    return {item.key_or_group: _text(item.value()) for item in varied}


def folder_name(swept: dict[str, str], number: int) -> str:
    """A job's folder is named after its swept values, so that a rerun finds it whatever their order."""
    name = re.sub(r"[^\w.,=+-]+", "_", ",".join(sorted(f"{key}={value}" for key, value in swept.items())))
    return name if 0 < len(name.encode()) <= _LONGEST_NAME else f"job={number}"


def check_folder(out: Path, command: str) -> None:
    """Hydra writes a sweep's configuration to `out`, over whatever has that name."""
    if (file := out / "multirun.yaml").exists():
        with suppress(yaml.YAMLError, KeyError, TypeError):
            if yaml.safe_load(file.read_bytes())["hydra"]["job"]["name"] == command:
                return
        raise CmbnetError(
            f"{file} is not from cmbnet {command}, and would be replaced: move it, or choose another out="
        )


def _parse(overrides: Iterable[str]) -> list[Override]:
    return OverridesParser.create().parse_overrides(list(overrides))


def _text(value: Any) -> str:
    match value:
        case list():
            return f"[{','.join(map(_text, value))}]"
        case dict():
            return "{" + ",".join(f"{key}:{_text(item)}" for key, item in value.items()) + "}"
    return "null" if value is None else str(value)
