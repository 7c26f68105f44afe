"""Checkpoints that describe themselves. docs/checkpoints.md specifies the format."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from cmbnet.errors import CmbnetError
from cmbnet.io.atomic import replacing

FORMAT_VERSION = 2


def write_checkpoint(path: Path, checkpoint: dict[str, Any]) -> None:
    """Replace `path` all at once, or leave it as it was."""
    try:
        with replacing(path) as scratch, scratch.open("wb") as file:
            torch.save(checkpoint, file)
    except (OSError, RuntimeError) as error:
        # torch reports a failed write as a RuntimeError raised while it handles the OSError.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise CmbnetError(f"{path} can't be written ({cause.strerror}): fix that and rerun, which carries on") from None


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Verify and load a checkpoint. Nothing in it is executed."""
    try:
        with zipfile.ZipFile(path) as archive:
            damaged = archive.testzip()  # torch doesn't check the CRCs that it writes
    except zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError, EOFError:
        damaged = path.name
    if damaged:
        raise CmbnetError(f"{path} is damaged, truncated or not a checkpoint: use another copy")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        version = int(checkpoint.get("cmbnet")["format"])
    except pickle.UnpicklingError, RuntimeError, LookupError, TypeError, AttributeError:
        raise CmbnetError(f"{path} is not a cmbnet checkpoint: use one that `cmbnet train` wrote") from None
    if version > FORMAT_VERSION:
        raise CmbnetError(f"{path} has format {version}, and this cmbnet reads up to {FORMAT_VERSION}: upgrade cmbnet")
    return checkpoint
