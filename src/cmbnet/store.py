"""A resumable, checksummed Zarr store of numbered items. docs/storage.md specifies the format.

Zarr writes the metadata and can open the result. Chunks are plain files that are read and written here, because Zarr
reads a missing chunk as zeros, and copies each chunk on its way to the caller.
"""

import errno
import itertools
import json
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

import google_crc32c
import numpy as np
from filelock import FileLock, Timeout
from tqdm import tqdm

from cmbnet.errors import CmbnetError
from cmbnet.io.atomic import replacing
from cmbnet.resources import require_disk, require_memory

FORMAT_VERSION = 1
_METADATA = "zarr.json"
_FLOAT = np.dtype("<f4")
_CRC_BYTES = 4
_PIECE_BYTES = 1 << 21
_LISTED_BYTES = 40  # an int and its place in a list

log = logging.getLogger(__name__)

Item = Mapping[str, np.ndarray]


class ArraySpec(NamedTuple):
    """The shape of one item's float32 array, and of its chunks. A read costs the chunks that it touches."""

    shape: tuple[int, ...]
    chunks: tuple[int, ...]

    def cells(self) -> Iterator[tuple[int, ...]]:
        """Each chunk's position in the grid of chunks."""
        return itertools.product(*(range(-(-n // size)) for n, size in zip(self.shape, self.chunks, strict=True)))

    def window(self, cell: Sequence[int]) -> tuple[slice, ...]:
        return tuple(slice(at * size, (at + 1) * size) for at, size in zip(cell, self.chunks, strict=True))

    def chunk_bytes(self) -> int:
        return math.prod(self.chunks) * _FLOAT.itemsize + _CRC_BYTES

    def item_bytes(self) -> int:
        return self.item_files() * self.chunk_bytes()

    def item_files(self) -> int:
        return math.prod(-(-n // size) for n, size in zip(self.shape, self.chunks, strict=True))


class Store:
    """`length` items, each a dict of float32 arrays, that `recipe` (plain data) determines.

    Only `fill` creates a store. No file stays open, so a store can be pickled or inherited by worker processes.
    """

    def __init__(self, path: Path, *, recipe: dict[str, Any], length: int, arrays: Mapping[str, ArraySpec]) -> None:
        self.path = Path(path).absolute()
        self.recipe: dict[str, Any] = json.loads(json.dumps(recipe, allow_nan=False))
        self.length = int(length)
        self.arrays = {
            name: ArraySpec(tuple(map(int, shape)), tuple(map(int, chunks))) for name, (shape, chunks) in arrays.items()
        }
        if self._verify():
            with suppress(OSError):  # a read-only store stays as it is, since only Zarr reads the arrays' metadata
                self._write_metadata()

    @classmethod
    def open(cls, path: Path) -> Self:
        """The store at `path`, as it describes itself."""
        found = _read_description(Path(path))
        arrays = {name: ArraySpec(**spec) for name, spec in found["arrays"].items()}
        return cls(path, recipe=found["recipe"], length=found["length"], arrays=arrays)

    def __len__(self) -> int:
        return self.length

    def item_bytes(self) -> int:
        """The disk space that one item takes."""
        return sum(spec.item_bytes() for spec in self.arrays.values())

    def missing(self) -> list[int]:
        """The items that `fill` has yet to build."""
        complete = self._complete()
        require_memory(_LISTED_BYTES * self.length, f"a store of {self.length:,} items", fix="ask for fewer")
        return [index for index in range(self.length) if index not in complete]

    def count_missing(self) -> int:
        """The length of `missing`, in a time that doesn't grow with it."""
        return self.length - len(self._complete())

    def fill(self, make: Callable[[int], Item], *, part: tuple[int, int] = (0, 1), label: str = "") -> None:
        """Store `make(index)` for each missing item, or with part=(i, n) for those whose index is i modulo n.

        Processes that fill one store at the same time share the items. Each returns once all of its own are there.
        """
        share, shares = part
        if not 0 <= share < shares:
            raise CmbnetError(f"there is no part {share} of {shares}: parts count from 0")
        count, files = self.count_missing(), sum(spec.item_files() for spec in self.arrays.values())
        require_disk(count * self.item_bytes(), self.path, f"storing {count} items", files=count * files)
        wanted = [index for index in self.missing() if index % shares == share]
        try:
            self._write_metadata()
            self._verify()
            if not wanted:
                return
            log.info("Building %d of the %d items of %s", len(wanted), self.length, self.path)
            with tqdm(total=len(wanted), desc=label or self.path.name) as progress:
                # Wait for the items that others hold only when nothing else is left to build.
                for wait in (False, True):
                    wanted = [index for index in wanted if not self._build(index, make, progress, wait=wait)]
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise CmbnetError(f"{self.path}: the disk is full: make room and rerun, which carries on") from error

    def read(
        self, name: str, index: int, *selection: int | slice | Sequence[int], out: np.ndarray | None = None
    ) -> np.ndarray:
        """One array of one item, or part of it: an index, a slice or a list of indices for each leading axis.

        `out` is a float32 array of the result's shape. Whole chunks go straight into it.
        """
        spec = self.arrays[name]
        if not 0 <= index < self.length:
            raise IndexError(f"{self.path} has no item {index}: it holds {self.length}")
        selection += (slice(None),) * (len(spec.shape) - len(selection))
        picks = [np.arange(n)[pick] for n, pick in zip(spec.shape, selection, strict=True)]
        touched = [np.unique(pick // size) for pick, size in zip(picks, spec.chunks, strict=True)]

        shape = tuple(len(cells) * size for cells, size in zip(touched, spec.chunks, strict=True))
        block = out if out is not None and out.shape == shape else np.empty(shape, _FLOAT)
        for place in np.ndindex(*map(len, touched)):
            window = block[spec.window(place)]
            chunk = window if window.flags.c_contiguous else np.empty(spec.chunks, _FLOAT)
            _read_chunk(self._file(name, index, [cells[at] for cells, at in zip(touched, place, strict=True)]), chunk)
            if chunk is not window:
                window[...] = chunk

        for axis in reversed(range(block.ndim)):
            size = spec.chunks[axis]
            within = np.searchsorted(touched[axis], picks[axis] // size) * size + picks[axis] % size
            if not np.array_equal(within, np.arange(block.shape[axis])):
                block = block.take(within, axis)
        if out is None or out is block:
            return block
        out[...] = block
        return out

    def read_chunk(self, name: str, index: int, cell: Sequence[int], out: np.ndarray) -> None:
        """One whole chunk into a contiguous float32 array of its size, with none of `read`'s overhead."""
        _read_chunk(self._file(name, index, cell), out)

    def _description(self) -> dict[str, Any]:
        arrays = {name: {"shape": list(shape), "chunks": list(chunks)} for name, (shape, chunks) in self.arrays.items()}
        return {"format": FORMAT_VERSION, "recipe": self.recipe, "length": self.length, "arrays": arrays}

    def _verify(self) -> bool:
        """Whether the store has been begun. Any other store in its place is an error."""
        # The description is the first visible file of a store, so chunks without one are of unknown origin.
        if not any(self.path.glob("[!.]*")):
            return False
        found = _read_description(self.path)
        for key, wanted in self._description().items():
            if found[key] != wanted:
                raise CmbnetError(f"{self.path} holds a store with different {key!r}: delete it or use another folder")
        return True

    def _write_metadata(self) -> None:
        """Write the documents that are missing or damaged. Each array's follows from the store's description."""
        documents = [] if (self.path / _METADATA).exists() else [_METADATA]
        documents += [f"{name}/{_METADATA}" for name in self.arrays if not self._is_described(name)]
        if documents:
            with self._lock("create"):
                self._verify()
                metadata = self._zarr_metadata()
                for document in documents:
                    with replacing(self.path / document) as scratch:
                        scratch.write_bytes(metadata[document].to_bytes())

    def _is_described(self, name: str) -> bool:
        try:
            found = json.loads((self.path / name / _METADATA).read_bytes())
            layout = found["shape"], found["chunk_grid"]["configuration"]["chunk_shape"], found["data_type"]
        except FileNotFoundError, ValueError, KeyError, TypeError:
            return False
        spec = self.arrays[name]
        return layout == ([self.length, *spec.shape], [1, *spec.chunks], "float32")

    def _zarr_metadata(self) -> dict[str, Any]:
        import zarr
        from zarr.codecs import BytesCodec, Crc32cCodec

        documents: dict[str, Any] = {}
        group = zarr.create_group(documents, zarr_format=3, attributes={"cmbnet": self._description()})
        for name, spec in self.arrays.items():
            group.create_array(
                name,
                shape=(self.length, *spec.shape),
                chunks=(1, *spec.chunks),
                dtype="float32",
                fill_value=np.nan,
                serializer=BytesCodec(endian="little"),
                compressors=Crc32cCodec(),
                chunk_key_encoding={"name": "default", "separator": "."},
            )
        return documents

    def _lock(self, name: str) -> FileLock:
        folder = self.path / ".locks"
        folder.mkdir(parents=True, exist_ok=True)
        return FileLock(folder / name)

    def _file(self, name: str, index: int, cell: Sequence[int]) -> Path:
        return self.path / name / ".".join(map(str, ("c", index, *cell)))

    def _complete(self) -> set[int]:
        """Only items that have a file are looked at, so a store of a billion missing ones costs nothing."""
        numbers = {file.name.split(".")[1] for file in (self.path / next(iter(self.arrays))).glob("c.*")}
        begun = {int(number) for number in numbers if number.isdecimal()}
        return {index for index in begun if index < self.length and self._has(index)}

    def _has(self, index: int) -> bool:
        try:
            return all(
                self._file(name, index, cell).stat().st_size == spec.chunk_bytes()
                for name, spec in self.arrays.items()
                for cell in spec.cells()
            )
        except FileNotFoundError:
            return False

    def _build(self, index: int, make: Callable[[int], Item], progress: tqdm, *, wait: bool) -> bool:
        """Whether the item is there now. It isn't if another process is building it and we don't wait."""
        try:
            held = self._lock(str(index)).acquire(blocking=wait)
        except Timeout:
            return False
        with held:
            if not self._has(index):
                self._write(index, make(index))
        progress.update()
        return True

    def _write(self, index: int, item: Item) -> None:
        shapes = {name: np.shape(values) for name, values in item.items()}
        if shapes != {name: spec.shape for name, spec in self.arrays.items()}:
            raise ValueError(f"item {index} has shapes {shapes}, but {self.path} holds {self.arrays}")
        for name, spec in self.arrays.items():
            for cell in spec.cells():
                chunk = item[name][spec.window(cell)]
                if chunk.shape != spec.chunks:  # Zarr stores the chunks at an array's edge in full
                    chunk = np.pad(chunk, [(0, size - n) for size, n in zip(spec.chunks, chunk.shape, strict=True)])
                _write_chunk(self._file(name, index, cell), np.ascontiguousarray(chunk, _FLOAT))


def _read_description(path: Path) -> dict[str, Any]:
    try:
        found = json.loads((path / _METADATA).read_bytes())["attributes"]["cmbnet"]
        if found["format"] > FORMAT_VERSION:
            raise CmbnetError(
                f"{path} has store format {found['format']} and this cmbnet reads {FORMAT_VERSION}: upgrade cmbnet"
            )
        for spec in found["arrays"].values():
            ArraySpec(**spec)
        return {key: found[key] for key in ("format", "recipe", "length", "arrays")}
    except FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError, AttributeError:
        raise CmbnetError(
            f"{path / _METADATA} is missing or damaged, or this is not a cmbnet store: "
            "delete its folder, which is then simulated again, or use another"
        ) from None


def _checksum(chunk: np.ndarray) -> bytes:
    return google_crc32c.value(chunk.reshape(-1).view(np.uint8)).to_bytes(_CRC_BYTES, "little")


def _write_chunk(file: Path, chunk: np.ndarray) -> None:
    with replacing(file) as scratch, scratch.open("wb") as stream:
        stream.write(chunk.data)
        stream.write(_checksum(chunk))


def _read_chunk(file: Path, chunk: np.ndarray) -> None:
    repair = "rerun the command, which rebuilds that item alone"
    content, checksum = chunk.reshape(-1).view(np.uint8), 0
    try:
        with file.open("rb") as stream:
            # Only for large `bytes` does google_crc32c let other threads run meanwhile.
            for start in range(0, content.size, _PIECE_BYTES):
                piece = stream.read(min(_PIECE_BYTES, content.size - start))
                checksum = google_crc32c.extend(checksum, piece)
                content[start : start + len(piece)] = np.frombuffer(piece, np.uint8)
            stored = stream.read()
    except FileNotFoundError:
        raise CmbnetError(f"{file} is missing: {repair}") from None
    if stored != checksum.to_bytes(_CRC_BYTES, "little"):
        with suppress(OSError):  # the store may be read-only
            file.unlink()  # so that the next fill sees the gap without reading the whole store
        advice = f"delete it and {repair}" if file.exists() else f"it has been removed; {repair}"
        raise CmbnetError(f"{file} is damaged (wrong checksum): {advice}")
