"""Finding the map among a FITS file's extensions, from their headers alone."""

import gzip
import os
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import IO, Any, NamedTuple

from cmbnet.errors import CmbnetError
from cmbnet.sphere.arrays import is_healpix
from cmbnet.sphere.fits.cards import card_text
from cmbnet.sphere.fits.columns import is_auxiliary


class Extension(NamedTuple):
    number: int
    header: Any
    offset: int

    @property
    def name(self) -> str:
        return card_text(self.header, "EXTNAME").upper()


def map_extensions(path: Path) -> list[Extension]:
    """The binary tables that may be maps, each with the primary header's cards after its own."""
    primary, *others = _extensions(path)
    tables = [each for each in others if each.header.get("XTENSION") == "BINTABLE" and each.header.get("NAXIS2")]
    if not tables:
        image = any(each.header.get("NAXIS1") and "TFIELDS" not in each.header for each in (primary, *others))
        raise not_healpix(path, "it holds an image" if image else "it holds no binary table with data")
    for each in tables:
        each.header.extend(card for card in primary.header.cards if card.keyword != "EXTNAME")
    tables = [each for each in tables if value_columns(each.header)]
    if not tables:
        raise not_healpix(path, "its table has no column of values")
    # Beams and other tables often follow the map.
    return [each for each in tables if is_explicit(each.header) or is_healpix(column_length(each.header))] or tables[:1]


def _extensions(path: Path) -> Iterator[Extension]:
    """Only the headers are read: `astropy.io.fits.open` would decompress all of a gzipped map."""
    from astropy.io import fits

    # A gzip file ends with its uncompressed size, modulo 2³².
    with path.open("rb") as raw:
        size = raw.seek(0, os.SEEK_END)
        raw.seek(max(size - 4, 0))
        unpacked = int.from_bytes(raw.read(), "little")
    with opened(path) as stream:
        if stream.read(6) != b"SIMPLE":
            raise not_healpix(path, "it is not a FITS file")
        start = 0
        for number in count():
            stream.seek(start)
            try:
                header = fits.Header.fromfile(stream)
            except OSError, ValueError:
                raise truncated(path) from None
            for card in header.cards:
                card.verify("silentfix+ignore")
            offset = stream.tell()
            if not _gzipped(path) and size < offset + header.data_size:
                raise truncated(path)
            yield Extension(number, header, offset)
            start = offset + header.data_size_padded
            if start % 2**32 == unpacked if _gzipped(path) else start >= size:
                return
            stream.seek(start)
            if stream.read(8) != b"XTENSION":
                return


def choose(
    path: Path, extensions: list[Extension], parts: list[str], holding: str | None
) -> tuple[Extension, tuple[int, ...]]:
    """The extension that is meant, and the columns that `parts` name in it."""

    def having(test: Callable[[str], Any]) -> list[Extension]:
        return [each for each in extensions if any(map(test, value_columns(each.header).values()))]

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
    numbers = {name: number for number, name in value_columns(extensions[0].header).items()}
    if not numbers.keys() >= set(wanted):
        raise CmbnetError(f"{path} holds {', '.join(numbers)}: choose one, as in {path}:{next(iter(numbers))}")
    return extensions[0], tuple(numbers[name] for name in wanted)


def is_explicit(header: Any) -> bool:
    return card_text(header, "INDXSCHM").upper() == "EXPLICIT" or card_text(header, "TTYPE1").upper() == "PIXEL"


def value_columns(header: Any) -> dict[int, str]:
    numbers = range(1 + is_explicit(header), header.get("TFIELDS", 0) + 1)
    numeric = (n for n in numbers if re.fullmatch(r"\d*[LBIJKED]", card_text(header, f"TFORM{n}").upper()))
    return {number: card_text(header, f"TTYPE{number}").upper() or f"COLUMN_{number}" for number in numeric}


def column_length(header: Any, column: int | None = None) -> int:
    """The number of values in a column, by default the first."""
    width = card_text(header, f"TFORM{column or min(value_columns(header))}")[:-1]
    return int(width or 1) * int(header["NAXIS2"])


def _gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    try:
        with gzip.open(path) if _gzipped(path) else path.open("rb") as stream:
            yield stream
    except EOFError, zlib.error, gzip.BadGzipFile:
        raise truncated(path) from None


def truncated(path: Path) -> CmbnetError:
    return CmbnetError(f"{path} is truncated or damaged: download or copy it again")


def not_healpix(path: Path, reason: str) -> CmbnetError:
    return CmbnetError(f"{path} is not a HEALPix map, as {reason}: give a file like those of healpy.write_map")
