"""The binary table of a HEALPix FITS file: its header, checked, and its columns, read a block at a time."""

import gzip
import math
import os
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.io.tables import split_source
from cmbnet.resources import require_memory
from cmbnet.sphere.arrays import is_healpix
from cmbnet.sphere.fits.cards import card_text, frame_code, stated_frame, stated_nested
from cmbnet.sphere.fits.columns import is_auxiliary
from cmbnet.sphere.ordering import to_ring

UNSEEN = -1.6375e30
MAX_NSIDE = 8192
_BLOCK_BYTES = 1 << 23


@dataclass(frozen=True)
class MapTable:
    """A map file that has been checked but not read."""

    path: Path
    header: Any
    """The table's astropy header, followed by the primary header's cards."""
    nside: int
    nested: bool
    frame: str
    """G, C (equatorial) or E (ecliptic)."""
    frame_stated: bool
    """Whether the header gives the frame. Archives' CMB maps that don't are Galactic."""
    row: np.dtype
    offset: int
    explicit: bool
    """Whether the first column lists the pixels, as in a partial-sky file."""
    chosen: tuple[int, ...] = ()
    """The columns that "FILE:COLUMN" named."""

    @property
    def columns(self) -> dict[int, str]:
        """The upper-case names of the columns that hold maps, by their FITS number."""
        return _value_columns(self.header)

    def text(self, *keys: str) -> str:
        """The first of these cards that has a value, or nothing."""
        return card_text(self.header, *keys)

    def find(self, pattern: str) -> int | None:
        """The number of the first column whose whole name matches."""
        return next((number for number, name in self.columns.items() if re.fullmatch(pattern, name)), None)

    def read(self, numbers: Sequence[int]) -> np.ndarray:
        """(column, pixel) in float32 and RING order, with NaN where a pixel is bad or absent."""
        require_memory(8 * len(numbers) * 12 * self.nside**2, f"reading {self.path}", fix="give a coarser map")
        maps = np.full((len(numbers), 12 * self.nside**2), np.nan, np.float32)
        listed = np.zeros(maps.shape[1] if self.explicit else 0, bool)
        size = math.prod(self.row[str(numbers[0])].shape)
        for first_row, rows in self._blocks():
            pixels = self._pixels(rows) if self.explicit else slice(first_row * size, (first_row + len(rows)) * size)
            listed[pixels] = True
            for single, number in zip(maps, numbers, strict=True):
                single[pixels] = self._decode(rows[str(number)].ravel(), number)
        if self.explicit and np.count_nonzero(listed) < size * self.header["NAXIS2"]:
            raise CmbnetError(f"{self.path} lists a pixel twice in its first column: give one value for each pixel")
        return to_ring(maps) if self.nested else maps

    def _blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        """astropy and healpy make the whole table resident, 2 GB for a Planck map: see benchmarks/plumbing.py."""
        step = max(_BLOCK_BYTES // self.row.itemsize, 1)
        with _opened(self.path) as stream:
            stream.seek(self.offset)
            for start in range(0, self.header["NAXIS2"], step):
                size = min(step, self.header["NAXIS2"] - start) * self.row.itemsize
                if len(block := stream.read(size)) < size:
                    raise _truncated(self.path)
                yield start, np.frombuffer(block, self.row)
            # gzip checks its CRC only at the end of the stream.
            while isinstance(stream, gzip.GzipFile) and stream.read(_BLOCK_BYTES):
                pass

    def _pixels(self, rows: np.ndarray) -> np.ndarray:
        pixels = rows["1"].ravel().astype(np.int64) + int(self.header.get("TZERO1", 0))
        if pixels.min() < 0 or pixels.max() >= 12 * self.nside**2:
            raise CmbnetError(f"{self.path} lists pixels that don't exist at Nside {self.nside}: correct its NSIDE")
        return pixels

    def _decode(self, raw: np.ndarray, number: int) -> np.ndarray:
        if self.text(f"TFORM{number}").upper().endswith("L"):
            return (raw.view(np.uint8) == ord("T")).astype(np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            values = raw.astype(np.float32)
            # UNSEEN is still recognisable after someone has multiplied the map by a unit conversion.
            bad = ~(np.abs(values) < 1e20)
        for key in ("BAD_DATA", f"TNULL{number}"):
            if isinstance(marker := self.header.get(key), int | float):
                bad |= values == np.float32(marker)
        values[bad] = np.nan
        values *= self.header.get(f"TSCAL{number}", 1)
        values += self.header.get(f"TZERO{number}", 0)
        return values


def open_table(source: str | Path, *, frame: str | None = None, holding: str | None = None) -> MapTable:
    """Check all that can be checked without reading the data of "FILE", "FILE:EXTENSION" or "FILE[:EXTENSION]:COLUMN".

    `frame` replaces the header's. Of several extensions, the one is taken that has a column whose name matches
    `holding`, or else the one that holds the sky.
    """
    path, parts = split_source(source)
    if not path.is_file():
        raise CmbnetError(f"{path}: no such file: check the path")
    extension, chosen = _choose(path, _map_extensions(path), parts, holding)
    header, row = extension.header, _row_dtype(path, extension.header)
    explicit = _is_explicit(header)
    if explicit and row[0].base.kind not in "iu" and card_text(header, "TTYPE1").upper() != "PIXEL":
        raise CmbnetError(f"{path} has INDXSCHM = EXPLICIT, but its first column lists no pixels: set it to IMPLICIT")
    nside, nested = _nside(path, header), stated_nested(path, header)
    try:
        stated = stated_frame(path, header)
    except CmbnetError:
        if not frame:
            raise
        stated = None
    frame = frame_code(frame) if frame else stated or "G"
    return MapTable(path, header, nside, nested, frame, bool(stated), row, extension.offset, explicit, chosen)


class _Extension(NamedTuple):
    number: int
    header: Any
    offset: int

    @property
    def name(self) -> str:
        return card_text(self.header, "EXTNAME").upper()


def _map_extensions(path: Path) -> list[_Extension]:
    """The binary tables that may be maps, each with the primary header's cards after its own."""
    primary, *others = _extensions(path)
    tables = [each for each in others if each.header.get("XTENSION") == "BINTABLE" and each.header.get("NAXIS2")]
    if not tables:
        image = any(each.header.get("NAXIS1") and "TFIELDS" not in each.header for each in (primary, *others))
        raise _not_healpix(path, "it holds an image" if image else "it holds no binary table with data")
    for each in tables:
        each.header.extend(card for card in primary.header.cards if card.keyword != "EXTNAME")
    tables = [each for each in tables if _value_columns(each.header)]
    if not tables:
        raise _not_healpix(path, "its table has no column of values")
    # Beams and other tables often follow the map.
    return [each for each in tables if _is_explicit(each.header) or is_healpix(_length(each.header))] or tables[:1]


def _extensions(path: Path) -> Iterator[_Extension]:
    """Only the headers are read: `astropy.io.fits.open` would decompress all of a gzipped map."""
    from astropy.io import fits

    # A gzip file ends with its uncompressed size, modulo 2³².
    with path.open("rb") as raw:
        size = raw.seek(0, os.SEEK_END)
        raw.seek(max(size - 4, 0))
        unpacked = int.from_bytes(raw.read(), "little")
    with _opened(path) as stream:
        if stream.read(6) != b"SIMPLE":
            raise _not_healpix(path, "it is not a FITS file")
        start = 0
        for number in count():
            stream.seek(start)
            try:
                header = fits.Header.fromfile(stream)
            except OSError, ValueError:
                raise _truncated(path) from None
            for card in header.cards:
                card.verify("silentfix+ignore")
            offset = stream.tell()
            if not _gzipped(path) and size < offset + header.data_size:
                raise _truncated(path)
            yield _Extension(number, header, offset)
            start = offset + header.data_size_padded
            if start % 2**32 == unpacked if _gzipped(path) else start >= size:
                return
            stream.seek(start)
            if stream.read(8) != b"XTENSION":
                return


def _choose(
    path: Path, extensions: list[_Extension], parts: list[str], holding: str | None
) -> tuple[_Extension, tuple[int, ...]]:
    """The extension that is meant, and the columns that `parts` name in it."""

    def having(test: Callable[[str], Any]) -> list[_Extension]:
        return [each for each in extensions if any(map(test, _value_columns(each.header).values()))]

    if parts and (named := [each for each in extensions if parts[0] in (each.name, str(each.number))]):
        extensions, parts = named, parts[1:]
    wanted = re.split("[+,]", ":".join(parts)) if parts else []
    if wanted:
        extensions = having(wanted[0].__eq__) or extensions
    elif holding and (found := having(re.compile(holding).fullmatch)):
        extensions = found
    else:
        sky = having(lambda name: not is_auxiliary(name))
        extensions = [each for each in sky if not is_auxiliary(each.name)] or sky or extensions
    if len(extensions) > 1:
        listed = ", ".join(f"{each.number} ({each.name})" if each.name else str(each.number) for each in extensions)
        raise CmbnetError(f"{path} has maps in extensions {listed}: choose one, as in {path}:{extensions[0].number}")
    numbers = {name: number for number, name in _value_columns(extensions[0].header).items()}
    if not numbers.keys() >= set(wanted):
        raise CmbnetError(f"{path} holds {', '.join(numbers)}: choose one, as in {path}:{next(iter(numbers))}")
    return extensions[0], tuple(numbers[name] for name in wanted)


def _is_explicit(header: Any) -> bool:
    return card_text(header, "INDXSCHM").upper() == "EXPLICIT" or card_text(header, "TTYPE1").upper() == "PIXEL"


def _value_columns(header: Any) -> dict[int, str]:
    numbers = range(1 + _is_explicit(header), header.get("TFIELDS", 0) + 1)
    numeric = (n for n in numbers if re.fullmatch(r"\d*[LBIJKED]", card_text(header, f"TFORM{n}").upper()))
    return {number: card_text(header, f"TTYPE{number}").upper() or f"COLUMN_{number}" for number in numeric}


def _length(header: Any, column: int | None = None) -> int:
    """The number of values in a column, by default the first."""
    width = card_text(header, f"TFORM{column or min(_value_columns(header))}")[:-1]
    return int(width or 1) * int(header["NAXIS2"])


def _nside(path: Path, header: Any) -> int:
    if (kind := card_text(header, "PIXTYPE").upper()) and not kind.startswith(("HEALPIX", "HPX")):
        raise _not_healpix(path, f"its PIXTYPE is {kind}")
    explicit, length, stated = _is_explicit(header), _length(header), card_text(header, "NSIDE").removesuffix(".0")
    nside = int(stated) if stated.isdigit() else 0 if explicit else math.isqrt(length // 12)
    if nside > MAX_NSIDE:
        raise CmbnetError(f"{path} has Nside {nside}, above the limit of {MAX_NSIDE}: degrade it first")
    if not explicit and length != 12 * nside**2:
        raise _not_healpix(path, f"its {length} values aren't 12 Nside²" + (f" for NSIDE = {nside}" if stated else ""))
    if not nside or nside & (nside - 1):
        raise _not_healpix(path, "its NSIDE is missing or not a power of two")
    if any(_length(header, column) != length for column in (*_value_columns(header), *[1] * explicit)):
        raise _not_healpix(path, "its columns differ in length")
    return nside


def _row_dtype(path: Path, header: Any) -> np.dtype:
    from astropy.io import fits

    try:
        forms = {str(number): card_text(header, f"TFORM{number}").upper() for number in range(1, header["TFIELDS"] + 1)}
        row = fits.ColDefs([fits.Column(name, form) for name, form in forms.items()]).dtype.newbyteorder(">")
    except fits.VerifyError, ValueError:
        raise _not_healpix(path, "a column has an unknown TFORM") from None
    if row.itemsize != header["NAXIS1"]:
        raise _not_healpix(path, "its columns don't add up to its rows")
    return row


def _gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    try:
        with gzip.open(path) if _gzipped(path) else path.open("rb") as stream:
            yield stream
    except EOFError, zlib.error, gzip.BadGzipFile:
        raise _truncated(path) from None


def _truncated(path: Path) -> CmbnetError:
    return CmbnetError(f"{path} is truncated or damaged: download or copy it again")


def _not_healpix(path: Path, reason: str) -> CmbnetError:
    return CmbnetError(f"{path} is not a HEALPix map, as {reason}: give a file like those of healpy.write_map")
