"""Writing files so that a crash or a full disk leaves the earlier version whole."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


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
    finally:
        scratch.unlink(missing_ok=True)


def write_json(path: Path, plain: Any) -> None:
    """Write strict JSON: NaN is an error, so use None for a figure that doesn't exist."""
    with replacing(path) as scratch:
        scratch.write_text(json.dumps(plain, indent=1, allow_nan=False) + "\n", encoding="utf-8")
