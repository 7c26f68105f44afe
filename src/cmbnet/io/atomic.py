"""Writing files so that a crash or a full disk leaves the earlier version whole."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cmbnet.errors import CmbnetError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which replaces `path` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".partial-{path.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    except OSError as error:
        if error.filename not in (None, str(scratch)):
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error  # a full disk names no file
    finally:
        scratch.unlink(missing_ok=True)


def write_json(path: Path, plain: Any) -> None:
    """Write strict JSON: NaN is an error, so use None for a figure that doesn't exist."""
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(plain, indent=1, allow_nan=False) + "\n", encoding="utf-8")


def read_json(path: Path, *, fix: str) -> Any:
    """One of cmbnet's own JSON files, or an error of one line that names it and says how to `fix` it."""
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise CmbnetError(f"{path} is damaged ({error}): {fix}") from None
