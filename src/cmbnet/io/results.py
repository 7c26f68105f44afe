"""The one way out: a command's files appear together or not at all, and replace only what that command wrote.

Files are first written to a hidden folder inside `out`, and then renamed into place. The renames are listed
beforehand, so that they can be undone: at once after an error, and by the next command after a kill.
"""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from cmbnet.errors import CmbnetError
from cmbnet.io import ownership
from cmbnet.io.atomic import write_json

type InputPaths = Iterable[Path | str]
"""The files that a command reads, each as a path or as FILE:COLUMN."""

_WORKSHOP = ".cmbnet-partial"


def check_out(out: Path | str, command: str, inputs: InputPaths = ()) -> None:
    """Refuse, before any long work, a folder that `writing` would refuse at its end."""
    out = Path(out).expanduser()
    existing = next(path for path in (out.absolute(), *out.absolute().parents) if os.path.lexists(path))
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise CmbnetError(f"{existing} is not a folder that can be written to: choose another out=")
    if (out / _WORKSHOP).exists():
        with _workshop(out):
            pass  # entering it undoes what a killed run left
    ownership.replaceable(out, command, ownership.MAIN_FILES.get(command, ()), inputs)


@contextmanager
def writing(out: Path | str, command: str, inputs: InputPaths = ()) -> Iterator[Path]:
    """Yield an empty folder. If the block succeeds, its files take the place of `command`'s earlier ones in `out`."""
    out, inputs = Path(out).expanduser(), list(inputs)
    check_out(out, command, inputs)
    with _workshop(out) as workshop:
        new = workshop / "new"
        try:
            new.mkdir()
            yield new
            names = sorted(str(path.relative_to(new)) for path in new.rglob("*") if path.is_file())
            earlier = ownership.replaceable(out, command, names, inputs)
            ownership.write_record(new, command, names)
            _swap(out, earlier, [*names, ownership.RECORD])
        except OSError as error:
            if (name := _unwritten(error, new)) is None:
                raise
            raise CmbnetError(
                f"{out / name} can't be written ({error.strerror or error}), so nothing in {out} was changed: "
                "make room or choose another out="
            ) from error


@contextmanager
def _workshop(out: Path) -> Iterator[Path]:
    """The hidden folder, empty and held by this process alone. Whatever is unfinished on leaving is undone."""
    workshop = out / _WORKSHOP
    created = [folder for folder in (out, *out.parents) if not folder.exists()]
    workshop.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(workshop / "lock").acquire(blocking=False)
    except Timeout:
        raise CmbnetError(f"another process is writing to {out}: wait for it, or choose another out=") from None
    with lock:
        _undo(out)
        try:
            yield workshop
        finally:
            _undo(out)
            shutil.rmtree(workshop, ignore_errors=True)
            _remove_if_empty(created)


def _swap(out: Path, earlier: list[str], names: list[str]) -> None:
    """Every earlier file leaves before the first new one arrives, so no reader ever sees a mixture."""
    for name in names:
        with (out / _WORKSHOP / "new" / name).open("rb") as file:
            os.fsync(file.fileno())
    moves = [(name, f"{_WORKSHOP}/old/{name}") for name in earlier]
    moves += [(f"{_WORKSHOP}/new/{name}", name) for name in names]
    journal = out / _WORKSHOP / "moves.json"
    write_json(journal, moves)
    for source, target in moves:
        (out / target).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(out / source, out / target)
    journal.unlink()
    _remove_if_empty(out / folder for name in earlier for folder in Path(name).parents[:-1])


def _undo(out: Path) -> None:
    workshop = out / _WORKSHOP
    if (journal := workshop / "moves.json").exists():
        for source, target in reversed(json.loads(journal.read_bytes())):
            if (out / target).exists() and not (out / source).exists():
                shutil.move(out / target, out / source)
        journal.unlink()
    for folder in ("new", "old"):
        shutil.rmtree(workshop / folder, ignore_errors=True)


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def _unwritten(error: OSError, new: Path) -> Path | None:
    """The result that an error is about, or None if it is about some other file."""
    if error.filename is None:  # a failed write() names no file, but it was to the one that was last touched
        files = [path for path in new.rglob("*") if path.is_file()]
        path = max(files, key=lambda path: path.stat().st_mtime_ns, default=new).absolute()
    else:
        path = Path(error.filename).absolute()
    return path.relative_to(new.absolute()) if path.is_relative_to(new.absolute()) else None
