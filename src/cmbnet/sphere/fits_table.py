"""The binary table of a HEALPix FITS file: its header, checked, and its columns, read a block at a time."""

import gzip
import math
import re
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.resources import require_memory
from cmbnet.sphere.ordering import to_ring

UNSEEN = -1.6375e30
MAX_NSIDE = 8192
_BLOCK_BYTES = 1 << 23
_FORMATS = {"L": "S1", "A": "S1", "B": "u1", "I": ">i2", "J": ">i4", "K": ">i8", "E": ">f4", "D": ">f8"}
_FRAMES = {"G": ("G", "GAL"), "C": ("C", "Q", "CEL", "EQU", "ICR", "FK5", "J20"), "E": ("E", "ECL")}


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
    row: np.dtype
    offset: int
    explicit: bool
    """Whether the first column lists the pixels, as in a partial-sky file."""

    @property
    def columns(self) -> dict[int, str]:
        """The upper-case names of the columns that hold maps, by their FITS number."""
        numbers = range(1 + self.explicit, self.header["TFIELDS"] + 1)
        return {number: self.text(f"TTYPE{number}").upper() for number in numbers}

    def text(self, *keys: str) -> str:
        """The first of these cards that has a value, or nothing."""
        return _text(self.header, *keys)

    def find(self, pattern: str) -> int | None:
        """The number of the first column whose whole name matches."""
        return next((number for number, name in self.columns.items() if re.fullmatch(pattern, name)), None)

    def read(self, numbers: Sequence[int]) -> np.ndarray:
        """(column, pixel) in float32 and RING order, with NaN where a pixel is bad or absent."""
        require_memory(8 * len(numbers) * 12 * self.nside**2, f"reading {self.path}", fix="give a coarser map")
        maps = np.full((len(numbers), 12 * self.nside**2), np.nan, np.float32)
        for first_row, rows in self._blocks():
            for single, number in zip(maps, numbers, strict=True):
                values = self._decode(rows[str(number)].ravel(), number)
                start = first_row * (values.size // len(rows))
                single[self._pixels(rows) if self.explicit else slice(start, start + values.size)] = values
        return to_ring(maps) if self.nested else maps

    def _blocks(self) -> Iterator[tuple[int, np.ndarray]]:
        """Mapping the file instead would make all of it resident: 2 GB for a ten-column Planck map."""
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
        if raw.dtype.kind == "S":
            return (raw == b"T").astype(np.float32)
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


def open_table(path: str | Path) -> MapTable:
    """Check all that can be checked without reading the data."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise CmbnetError(f"{path}: no such file: check the path")
    header, offset = _read_headers(path)
    row = _row_dtype(path, header)
    if not _gzipped(path) and path.stat().st_size < offset + row.itemsize * header["NAXIS2"]:
        raise _truncated(path)
    explicit = _text(header, "INDXSCHM").upper() == "EXPLICIT" or _text(header, "TTYPE1").upper() == "PIXEL"
    if header["TFIELDS"] == explicit:
        raise _not_healpix(path, "its table has no column of values")
    length = math.prod(row[int(explicit)].shape) * header["NAXIS2"]
    stated = _text(header, "NSIDE")
    nside = int(stated) if stated.isdigit() else 0 if explicit else math.isqrt(length // 12)
    if nside > MAX_NSIDE:
        raise CmbnetError(f"{path} has Nside {nside}, above the limit of {MAX_NSIDE}: degrade it first")
    if not explicit and length != 12 * nside**2:
        raise _not_healpix(path, f"its {length} values aren't 12 Nside²" + (f" for NSIDE = {nside}" if stated else ""))
    if not nside or nside & (nside - 1):
        raise _not_healpix(path, "its NSIDE is missing or not a power of two")
    ordering = _text(header, "ORDERING").upper()
    if ordering not in ("RING", "NEST", "NESTED"):
        found = f"ORDERING = {ordering}" if ordering else "no ORDERING in its header"
        raise CmbnetError(f"{path} has {found}: set it to RING or NESTED, for example with astropy.io.fits.setval")
    return MapTable(path, header, nside, ordering != "RING", _frame(path, header), row, offset, explicit)


def _text(header: Any, *keys: str) -> str:
    return next((text for key in keys if header.get(key) is not None and (text := str(header[key]).strip())), "")


def _gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    try:
        with gzip.open(path) if _gzipped(path) else path.open("rb") as stream:
            yield stream
    except EOFError, zlib.error, gzip.BadGzipFile:
        raise _truncated(path) from None


def _read_headers(path: Path) -> tuple[Any, int]:
    """The first extension's header joined to the primary one, and where its data start."""
    from astropy.io import fits

    with _opened(path) as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if stream.read(6) != b"SIMPLE":
            raise _not_healpix(path, "it is not a FITS file")
        stream.seek(0)
        try:
            primary = fits.Header.fromfile(stream)
            if primary.get("NAXIS") and primary.get("NAXIS1"):
                raise _not_healpix(path, "it holds an image")
            header = fits.Header.fromfile(stream)
        except OSError, ValueError:
            raise _truncated(path) from None
        if header.get("XTENSION") != "BINTABLE" or not header.get("TFIELDS") or not header.get("NAXIS2"):
            raise _not_healpix(path, "its first extension is not a binary table with data")
        header.extend(primary, unique=True)
        for card in header.cards:
            card.verify("silentfix+ignore")
        return header, stream.tell()


def _row_dtype(path: Path, header: Any) -> np.dtype:
    fields = []
    for number in range(1, header["TFIELDS"] + 1):
        form = re.fullmatch(r"(\d*)([LABIJKED])", _text(header, f"TFORM{number}").upper())
        if form is None:
            raise _not_healpix(path, f"column {number} doesn't hold plain numbers")
        fields.append((str(number), _FORMATS[form[2]], (int(form[1] or 1),)))
    row = np.dtype(fields)
    if row.itemsize != header["NAXIS1"]:
        raise _not_healpix(path, "its columns don't add up to its rows")
    return row


def _frame(path: Path, header: Any) -> str:
    """Archives' CMB maps that state no frame are Galactic."""
    stated = _text(header, "COORDSYS", "SKYCOORD").upper()
    for frame, spellings in _FRAMES.items():
        if stated[:3] in spellings:
            return frame
    if stated not in ("", "UNKNOWN"):
        raise CmbnetError(f"{path} is in the unknown frame {stated}: set COORDSYS to G, C (equatorial) or E (ecliptic)")
    return "G"


def _truncated(path: Path) -> CmbnetError:
    return CmbnetError(f"{path} is truncated or damaged: download or copy it again")


def _not_healpix(path: Path, reason: str) -> CmbnetError:
    return CmbnetError(f"{path} is not a HEALPix map, as {reason}: give a file like those of healpy.write_map")
