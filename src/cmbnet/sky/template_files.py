"""Which PySM templates a store is made of, remembered so that opening the store doesn't need PySM."""

import json
import os
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock

from cmbnet.io.atomic import write_json
from cmbnet.settings import digest
from cmbnet.sky.identity import sha256

_NOTE_FORMAT = 2


def fingerprint(
    presets: tuple[str, ...], nside: int, ghz: Sequence[float], data_dir: Path, *, recheck: bool = False
) -> str:
    """A digest of the presets' definitions and of the files that they read for `ghz`. Missing files are downloaded.

    The answer is noted under `data_dir`, and stands until PYSM_LOCAL_DATA or one of the files changes. A file that
    has gone doesn't count as changed, so finished stores work without the templates. `recheck` ignores the note.
    """
    folder = os.environ.get("PYSM_LOCAL_DATA")
    key = digest([_NOTE_FORMAT, sorted(presets), nside, [f"{one:.5g}" for one in ghz], folder])
    note = data_dir / "pysm-templates" / f"{key}.json"
    if not recheck and (noted := _noted(note, folder)):
        return noted

    from cmbnet.sky import pysm_files

    definitions = {preset: pysm_files.configs(preset) for preset in presets}
    note.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(note.parent / ".lock"):  # jobs that start together download once
        paths = {preset: pysm_files.template_paths(preset, nside, ghz) for preset in presets}
        files = {name: path for named in paths.values() for name, path in named.items()}
        stamps = {name: {"path": str(path), "stamp": _stamp(path)} for name, path in files.items()}
        # A preset that names no file finds its data in PySM's code.
        code = None if all(paths.values()) else version("pysm3")
        found = digest([definitions, {name: sha256(path) for name, path in files.items()}, code])
        write_json(note, {"format": _NOTE_FORMAT, "presets": sorted(presets), "fingerprint": found, "files": stamps})
    return found


def _noted(note: Path, folder: str | None) -> str | None:
    try:
        noted: dict[str, Any] = json.loads(note.read_bytes())
        for name, file in noted["files"].items():
            local = Path(folder, name) if folder else None
            path = local if local and local.exists() else Path(file["path"])
            if path.exists() and _stamp(path) != file["stamp"]:
                return None
        return str(noted["fingerprint"])
    except FileNotFoundError, ValueError, KeyError, TypeError:
        return None


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]
