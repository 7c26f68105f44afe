"""What a cleaning fitted, kept to combine other maps alike."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from cmbnet.cleaners.running import Treatment
from cmbnet.cleaners.stored import flattened, rebuilt
from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Instrument
from cmbnet.io.atomic import replacing

FILE = "weights.npz"
FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class FieldWeights:
    """The weights for T, or for Q and U, and the maps that they take."""

    fields: str
    instrument: Instrument
    """With the beams that the maps state, before any is raised to the working Nside."""
    band_nsides: tuple[int, ...]
    frame: str
    kept: np.ndarray
    treatment: Treatment
    deproject: tuple[str, ...]
    model: Mapping[str, Any] | None


@dataclass(frozen=True, eq=False, repr=False)
class Weights:
    """One part for T or for Q and U, or one for each."""

    parts: tuple[FieldWeights, ...]

    @property
    def fields(self) -> str:
        return "".join(part.fields for part in self.parts)

    def __repr__(self) -> str:
        first = self.parts[0]
        return f"<Weights: {first.treatment.component} in {self.fields} by {first.treatment.name}>"

    def write(self, path: str | Path) -> None:
        """An .npz file of arrays and JSON, which holds no code."""
        arrays: dict[str, Any] = {}
        parts = [
            {
                "instrument": part.instrument.plain(),
                "model": None if part.model is None else dict(part.model),
                "kept": flattened(np.packbits(part.kept), arrays),
                **{key: flattened(getattr(part, key), arrays) for key in _FLATTENED},
            }
            for part in self.parts
        ]
        record = {"format_version": FORMAT_VERSION, "creator": f"cmbnet {version('cmbnet')}", "parts": parts}
        with replacing(Path(path).expanduser()) as scratch, scratch.open("wb") as file:
            np.savez(file, allow_pickle=False, record=np.frombuffer(json.dumps(record).encode(), np.uint8), **arrays)


_FLATTENED = ("fields", "band_nsides", "frame", "treatment", "deproject")


def find_weights(path: str | Path) -> Path:
    """A file of weights itself, or the one in a folder that `cmbnet predict` wrote."""
    path = Path(path).expanduser()
    if not (file := path / FILE if path.is_dir() else path).is_file():
        raise CmbnetError(
            f"{file}: no such file: give weights= the out= folder of a `cmbnet predict` that wrote weights.npz"
        )
    return file


def read_weights(path: str | Path) -> Weights:
    """From a file or a folder of results. Nothing in it is executed."""
    path = find_weights(path)
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            record = json.loads(arrays["record"].tobytes())
            if (found := record["format_version"]) > FORMAT_VERSION:
                raise CmbnetError(f"{path} has format {found}, and this cmbnet reads {FORMAT_VERSION}: upgrade cmbnet")
            return Weights(tuple(_part(plain, arrays, path) for plain in record["parts"]))
    except CmbnetError:
        raise
    except zipfile.BadZipFile, EOFError, LookupError, TypeError, ValueError, AttributeError, NotImplementedError:
        raise CmbnetError(f"{path} is damaged, or isn't cmbnet's weights: use another copy, or fit again") from None


def _part(plain: dict[str, Any], arrays: Mapping[str, np.ndarray], path: Path) -> FieldWeights:
    return FieldWeights(
        instrument=Instrument.parse(plain["instrument"], where=str(path)),
        model=plain["model"],
        kept=np.unpackbits(rebuilt(plain["kept"], arrays), count=12 * max(plain["band_nsides"]) ** 2).view(bool),
        **{key: rebuilt(plain[key], arrays) for key in _FLATTENED},
    )
