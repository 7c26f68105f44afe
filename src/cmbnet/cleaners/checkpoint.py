"""Checkpoints that describe themselves. docs/checkpoints.md specifies the format."""

import hashlib
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from cmbnet.cleaners.networks import ModuleSource, Network, build_network
from cmbnet.errors import CmbnetError
from cmbnet.io.atomic import replacing
from cmbnet.nets.precision import gpus
from cmbnet.nets.settings import NetworkSettings
from cmbnet.settings import Settings
from cmbnet.simulation.survey import Survey

FORMAT_VERSION = 3
_OLDEST_FORMAT = 2


class Description(Settings):
    """What cleaning needs to know of the run that wrote a checkpoint."""

    name: str
    network: NetworkSettings
    survey: Survey
    provenance: dict[str, Any]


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
    if version < _OLDEST_FORMAT:
        raise CmbnetError(f"{path} has format {version}, which no release of cmbnet wrote: train again")
    return checkpoint


def describe(checkpoint: dict[str, Any], path: Path) -> Description:
    """The description of the checkpoint that was read from `path`."""
    with path.open("rb") as file:
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
    try:
        record = checkpoint["cmbnet"]
        run = record["run"]
        provenance = run["labels"] | {key: record[key] for key in ("version", "step", "trained_on")}
        provenance |= {"init": run["init"]} if run.get("init") else {}
        parts = {"name": run["model"]["name"], "network": run["model"]["network"], "survey": run["survey"]}
    except LookupError, TypeError:
        raise CmbnetError(f"{path} doesn't describe its run: use a checkpoint that `cmbnet train` wrote") from None
    return Description.parse(parts | {"provenance": provenance | {"sha256": sha256}}, where=str(path))


def load_weights(network: Network, checkpoint: dict[str, Any], path: Path) -> None:
    """Give a network the weights and buffers of the checkpoint that was read from `path`."""
    state, prefix = checkpoint["state_dict"], "network."
    try:
        network.load_state_dict({key.removeprefix(prefix): x for key, x in state.items() if key.startswith(prefix)})
    except RuntimeError as error:
        reason = str(error).splitlines()[1].strip()[:200]
        raise CmbnetError(f"{path} holds the weights of another network than this one: {reason}") from None


def load_network(
    path: Path, *, device: str | None = None, source: ModuleSource | None = None
) -> tuple[Description, Network]:
    """A checkpoint's network, ready to clean: on a GPU if there is one and `device` doesn't say otherwise."""
    checkpoint = read_checkpoint(path)
    about = describe(checkpoint, path)
    try:
        network = build_network(about.network.for_cleaning(), about.survey, source=source)
    except CmbnetError as error:
        raise CmbnetError(f"{path}: {error}") from error.__cause__
    load_weights(network, checkpoint, path)
    return about, network.eval().to(device or gpus()[0])
