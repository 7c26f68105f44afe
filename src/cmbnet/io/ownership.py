"""Which files in a folder of results were written by which command, and are still as it wrote them."""

import base64
import hashlib
import json
import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Literal

from cmbnet.errors import CmbnetError
from cmbnet.io.atomic import read_json, write_json
from cmbnet.settings import Settings

RECORD = ".cmbnet.json"
MAIN_FILES = {
    "train": ("metrics.json", "report.html"),
    "evaluate": ("metrics.json", "report.html"),
    "compare": ("summary.csv", "report.html"),
    "predict": ("cmb.fits", "weights.npz", "metrics.json", "report.html"),
    "bmodes": ("cmb.fits", "eb.fits", "bandpowers.npz", "bandpowers.sacc", "metrics.json", "report.html"),
    "reconstruct": ("alm.fits", "modes.npz", "metrics.json", "report.html"),
}
"""The names that are known before a command has run. Those of its figures are not."""


class _Record(Settings):
    format_version: Literal[1] = 1
    command: str
    sha256: dict[str, str]
    """Of each file, by its path in the folder."""


def write_record(folder: Path, command: str, names: Iterable[str]) -> None:
    """Record these files of `folder` as `command`'s."""
    record = _Record(command=command, sha256={name: _sha256(folder / name) for name in names})
    write_json(folder / RECORD, record.plain())


def owner(out: Path) -> str | None:
    """The command whose results `out` holds."""
    record = _read_record(out)
    return record.command if record else None


def replaceable(out: Path, command: str, names: Collection[str], inputs: Iterable[Path | str]) -> list[str]:
    """The files in `out` that `command` may remove. Refuses if writing `names` would replace any other."""
    record = _read_record(out)
    if record and record.command != command:
        raise CmbnetError(
            f"{out} holds the results of `cmbnet {record.command}`, which this would replace: "
            "move them, or choose another out="
        )
    written = record.sha256 if record else {}
    own = [name for name, sha256 in written.items() if _sha256(out / name) == sha256]
    touched = {(out / name).resolve() for name in (*names, *own)}
    for given in map(str, inputs):
        if touched & {Path(path).expanduser().resolve() for path in (given, given.rpartition(":")[0])}:
            raise CmbnetError(f"{given} is an input, and the result would replace it: choose another out=")
    for name in names:
        if os.path.lexists(out / name) and name not in own:
            cause = (
                f"has changed since cmbnet {command} wrote it" if name in written else f"is not from cmbnet {command}"
            )
            raise CmbnetError(f"{out / name} {cause}, and would be replaced: move it, or choose another out=")
        if os.path.lexists(folder := (out / name).parent) and not folder.is_dir():
            raise CmbnetError(f"{folder} is in the way of a folder of results: move it, or choose another out=")
    return [RECORD, *own] if (out / RECORD).exists() else own


def _read_record(out: Path) -> _Record | None:
    """Of the files that are still there; None if there are none."""
    if not (path := out / RECORD).exists():
        return _recognise(out)
    record = _Record.parse(read_json(path, fix="delete it"), where=f"{path} is damaged or too new, so delete it")
    inside = {name for name in record.sha256 if not Path(name).is_absolute() and ".." not in Path(name).parts}
    present = {name: sha256 for name, sha256 in record.sha256.items() if name in inside and (out / name).is_file()}
    return record.replace(sha256=present) if present else None


def _recognise(out: Path) -> _Record | None:
    """The record of results that have none, as after `cp out/* elsewhere`, from what their files say."""
    if (command := _author(out)) is None:
        return None
    names = [name for name in MAIN_FILES[command] if (out / name).is_file()]
    page = (out / "report.html").read_bytes() if "report.html" in names else b""
    # The page holds a copy of each of its figures.
    names += [f"figures/{png.name}" for png in out.glob("figures/*.png") if _is_shown(png, page)]
    return _Record(command=command, sha256={name: _sha256(out / name) for name in names})


def _is_shown(png: Path, page: bytes) -> bool:
    return b"base64," + base64.b64encode(png.read_bytes()) + b'"' in page


def _author(out: Path) -> str | None:
    if (table := out / "summary.csv").is_file() and table.read_bytes().startswith(b'"run","experiment","scale",'):
        return "compare"
    try:
        metrics = json.loads((out / "metrics.json").read_bytes())
    except OSError, ValueError:
        return None
    match metrics:
        case {"command": str(command)} if command in MAIN_FILES:
            return command
        case {"format_version": _, "methods": _, "checks": _}:
            return "train" if (out / "run.json").exists() else "evaluate"
        case {"map": _, "mask": _, "theory": _, "residual": _}:
            return "reconstruct"
    return None


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
