"""The binary table of a HEALPix FITS file: its header, checked, and its columns, read a block at a time."""

import gzip
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.io.tables import split_source
from cmbnet.resources import require_memory
from cmbnet.sphere.fits.cards import card_text, frame_code, stated_frame, stated_nested
from cmbnet.sphere.fits.extensions import (
    choose,
    column_length,
    is_explicit,
    map_extensions,
    not_healpix,
    opened,
    truncated,
    value_columns,
)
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
        return value_columns(self.header)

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
        with opened(self.path) as stream:
            stream.seek(self.offset)
            for start in range(0, self.header["NAXIS2"], step):
                size = min(step, self.header["NAXIS2"] - start) * self.row.itemsize
                if len(block := stream.read(size)) < size:
                    raise truncated(self.path)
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
    extension, chosen = choose(path, map_extensions(path), parts, holding)
    header, row = extension.header, _row_dtype(path, extension.header)
    explicit = is_explicit(header)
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


def _nside(path: Path, header: Any) -> int:
    if (kind := card_text(header, "PIXTYPE").upper()) and not kind.startswith(("HEALPIX", "HPX")):
        raise not_healpix(path, f"its PIXTYPE is {kind}")
    explicit, length, stated = is_explicit(header), column_length(header), card_text(header, "NSIDE").removesuffix(".0")
    nside = int(stated) if stated.isdigit() else 0 if explicit else math.isqrt(length // 12)
    if nside > MAX_NSIDE:
        raise CmbnetError(f"{path} has Nside {nside}, above the limit of {MAX_NSIDE}: degrade it first")
    if not explicit and length != 12 * nside**2:
        raise not_healpix(path, f"its {length} values aren't 12 Nside²" + (f" for NSIDE = {nside}" if stated else ""))
    if not nside or nside & (nside - 1):
        raise not_healpix(path, "its NSIDE is missing or not a power of two")
    if any(column_length(header, column) != length for column in (*value_columns(header), *[1] * explicit)):
        raise not_healpix(path, "its columns differ in length")
    return nside


def _row_dtype(path: Path, header: Any) -> np.dtype:
    from astropy.io import fits

    try:
        forms = {str(number): card_text(header, f"TFORM{number}").upper() for number in range(1, header["TFIELDS"] + 1)}
        row = fits.ColDefs([fits.Column(name, form) for name, form in forms.items()]).dtype.newbyteorder(">")
    except fits.VerifyError, ValueError:
        raise not_healpix(path, "a column has an unknown TFORM") from None
    if row.itemsize != header["NAXIS1"]:
        raise not_healpix(path, "its columns don't add up to its rows")
    return row
