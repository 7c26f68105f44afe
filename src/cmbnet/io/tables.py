"""Tables of numbers, such as beams, bandpasses and spectra, from text or FITS files."""

import csv
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cmbnet.errors import CmbnetError

_EXPONENT = r"([ED][-+]?\d+)?"
_WITH_POINT = re.compile(rf"[-+]?((\d+|[1-9]\d{{0,2}}(,\d{{3}})+)(\.\d*)?|\.\d+){_EXPONENT}", re.IGNORECASE)
_WITH_COMMA = re.compile(rf"[-+]?(\d+|[1-9]\d{{0,2}}(\.\d{{3}})+)(,\d+)?{_EXPONENT}", re.IGNORECASE)
_NUMBER_LIKE = re.compile(rf"[-+]?([.,]?\d[\d.,]*{_EXPONENT}|NAN|INF)", re.IGNORECASE)
_UNIT_LIKE = re.compile(r"[(\[].*[)\]]|-+|1|[kMGT]?Hz|dB|%|[muµμ]?K(\^?2|²)?")
_COMMENT = re.compile(r"#|^\s*(!|%|//)")


@dataclass(frozen=True, eq=False)
class Table:
    """At least two rows of finite numbers."""

    path: Path
    values: np.ndarray
    """(row, column)."""
    names: tuple[str, ...]
    """In upper case; empty strings if the file doesn't name its columns."""
    units: tuple[str, ...]
    """From a FITS header, or from brackets after the names in text; empty strings where there are none."""
    header: Mapping[str, Any] = field(default_factory=dict)
    """The cards of the FITS extension; empty for text."""

    def find(self, pattern: str) -> int | None:
        """The index of the first column whose whole name matches."""
        return next((index for index, name in enumerate(self.names) if re.fullmatch(pattern, name)), None)


def split_source(source: str | Path) -> tuple[Path, list[str]]:
    """The file of "FILE:PART:…", and in upper case the parts, which name an extension or a column."""
    path, parts = Path(source).expanduser(), list[str]()
    while not path.exists() and (split := re.fullmatch(r"(.+):([\w +,-]+)", path.name)):
        path, parts = path.with_name(split[1]), [split[2].upper(), *parts]
    return path, parts


def read_table(source: str | Path, *, extensions: Sequence[str] = ()) -> Table:
    """The table in "FILE", or in "FILE:EXTENSION" by name or number.

    Of a FITS file's several tables, the one is taken whose name matches the earliest of the patterns `extensions`.
    """
    path, parts = split_source(source)
    if not path.is_file():
        raise CmbnetError(f"{path}: no such file: check the path")
    if re.search(r"\.(fits?|fts)(\.gz)?$", path.name, re.IGNORECASE):
        table = _read_fits(path, ":".join(parts), extensions)
    elif parts:
        raise CmbnetError(f"{path} is read as text, which has no extension {parts[0]}: give the file alone")
    else:
        table = _read_text(path)
    if len(table.values) < 2 or not np.isfinite(table.values).all():
        raise CmbnetError(f"{path} needs at least two rows, all of finite numbers")
    return table


def _read_fits(path: Path, chosen: str, patterns: Sequence[str]) -> Table:
    from astropy.io import fits

    try:
        with fits.open(path, memmap=False) as file:
            tables = {n: hdu for n, hdu in enumerate(file) if isinstance(hdu, fits.BinTableHDU | fits.TableHDU)}
            if not tables:
                raise CmbnetError(f"{path} holds no table: give a FITS table, or text")
            hdu = _extension(path, tables, chosen, patterns)
            numeric = [column for column in hdu.columns if hdu.data[column.name].dtype.kind in "fiu"]
            values = np.stack([hdu.data[column.name].ravel().astype(float) for column in numeric], axis=1)
    except OSError, TypeError, ValueError:
        raise CmbnetError(f"{path} is truncated, damaged or no table of numbers: fetch it again") from None
    names, units = zip(*((column.name.upper(), column.unit or "") for column in numeric), strict=True)
    return Table(path, values, names, units, dict(hdu.header))


def _extension(path: Path, tables: Mapping[int, Any], chosen: str, patterns: Sequence[str]) -> Any:
    names = {number: hdu.name.upper() for number, hdu in tables.items()}
    if chosen:
        groups = [[number for number, name in names.items() if chosen in (name, str(number))]]
    else:
        groups = [[number for number, name in names.items() if re.fullmatch(p, name)] for p in (*patterns, ".*")]
    found = next(filter(None, groups), [])
    # Planck's HFI model holds one of its bandpasses twice.
    if len({(names[number], tables[number].data.tobytes()) for number in found}) == 1:
        return tables[found[0]]
    labels = list(dict.fromkeys(names[number] or str(number) for number in found or names))
    labels = labels if len(labels) > 1 or not found else [str(number) for number in found]
    listed = "…, " * (len(labels) > 12) + ", ".join(labels[-12:])
    raise CmbnetError(f"{path} holds the tables {listed}: choose one, as in {path}:{labels[-1]}")


def _read_text(path: Path) -> Table:
    """Rows of numbers, with titles and column names above them and notes below. Columns of words are left out."""
    text = path.read_text("utf-8-sig", errors="replace").replace("−", "-")
    if "\0" in text:
        raise CmbnetError(f"{path} is not text in UTF-8: save it in that encoding, or name a FITS file *.fits")
    lines = dict(enumerate(text.splitlines(), 1))
    cells = {number: found for number, line in lines.items() if (found := _cells(_COMMENT.split(line)[0]))}
    cells = _rejoined(cells)
    numeric = {n: tuple(i for i, cell in enumerate(row) if _NUMBER_LIKE.fullmatch(cell)) for n, row in cells.items()}
    # The table's columns are those that most lines have numbers in, and of lines that tie, the last.
    counts = Counter(filter(None, reversed(numeric.values())))
    if not counts:
        raise CmbnetError(f"{path} needs at least two rows of numbers, and has none")
    columns = counts.most_common(1)[0][0]
    rows = {number: [cells[number][i] for i in columns] for number in cells if numeric[number] == columns}
    first, last = min(rows), max(rows)
    for number, row in cells.items():
        if number not in rows and (first < number < last or _is_damaged_row(row, numeric[number], len(cells[first]))):
            shown = f"{lines[number].strip()!r:.40}"
            raise CmbnetError(f"{path}, line {number}: {shown} is not a row of numbers like the others: correct it")
    titles = [line.lstrip("#!%/ ") for number, line in lines.items() if number < first]
    names, units = (tuple(part[i] for i in columns) for part in _headings(titles, len(cells[first])))
    return Table(path, _numbers(path, rows), names, units)


def _is_damaged_row(row: list[str], numeric: tuple[int, ...], width: int) -> bool:
    """Titles, names and notes start with a word, and their numbers, such as a band's name, are seldom fractions."""
    if not numeric:
        return False
    if numeric[0] == 0:
        return 2 * len(numeric) >= len(row)
    wordy = re.fullmatch(r"[^\W\d][\w ()\[\]:]*", row[0])
    return len(row) in (width, width + 1) and not (wordy and all(row[i].isdigit() for i in numeric))


def _cells(line: str) -> list[str]:
    """A comma separates columns only where nothing else does, since it may also be a decimal mark."""
    line = re.sub(r"(?<=\d)[\u00a0\u202f'’](?=\d{3})", "", line.strip())  # marks that group thousands
    separator = next((mark for mark in ";|\t" if mark in line), None)
    if not separator and "," in line and (re.search(r',[\s"]|[\s"],|,$|[^\d],|,[^\d]', line) or " " not in line):
        separator = ","
    if separator in (None, "\t"):
        return [word for cell in line.split() if (word := cell.strip('",'))]
    cells = next(csv.reader([line.strip(separator)], delimiter=separator, skipinitialspace=True), [])
    cells = [re.sub(r"(?<=\d) (?=\d{3})", "", cell.strip()) for cell in cells]
    return cells if any(cells) else []


def _rejoined(lines: dict[int, list[str]]) -> dict[int, list[str]]:
    """One column with decimal commas splits into two of whole numbers, but then the first repeats, as no axis does."""
    rows = {number: cells for number, cells in lines.items() if all(map(_NUMBER_LIKE.fullmatch, cells))}
    joined = {number: ",".join(cells) for number, cells in rows.items()}
    whole = all(re.fullmatch(rf"-?\d+(,\d+)?{_EXPONENT}", text, re.IGNORECASE) for text in joined.values())
    firsts = Counter(cells[0] for cells in rows.values())
    repeats = firsts["0"] > 1 or max(firsts.values(), default=0) > 2  # the edge of a top hat has two
    return lines | {number: [text] for number, text in joined.items()} if whole and repeats else lines


def _numbers(path: Path, rows: Mapping[int, list[str]]) -> np.ndarray:
    """One decimal mark must serve the whole file. The other may group thousands."""
    cells = [cell for row in rows.values() for cell in row]
    point, comma = (all(map(style.fullmatch, cells)) for style in (_WITH_POINT, _WITH_COMMA))
    odd = ((n, cell) for n, row in rows.items() for cell in row if "," in cell or not _WITH_POINT.fullmatch(cell))
    if point == comma and (first := next(odd, None)):
        problem = "is ambiguous" if point else "is not a finite number written as the others are"
        raise CmbnetError(f"{path}, line {first[0]}: {first[1]!r} {problem}: write numbers like 1234.5")
    plain = str.maketrans({"d": "e", "D": "e"} | ({",": ""} if point else {".": "", ",": "."}))
    return np.array([[float(cell.translate(plain)) for cell in row] for row in rows.values()])


def _headings(titles: list[str], width: int) -> tuple[list[str], list[str]]:
    """The names and units of the lowest title that has one name for each column. A line of units may follow it."""
    units = [""] * width
    for title in reversed(titles):
        separator = next((mark for mark in ";|\t," if mark in title), None)
        cells = (
            title.split(separator) if separator else re.findall(r"[^\s(\[]+(?:\s*[(\[].*?[)\]])?|[(\[].*?[)\]]", title)
        )
        cells = [text for cell in cells if (text := cell.strip().strip('"'))]
        if len(cells) != width or not any(re.search(r"[^\W\d]", cell) for cell in cells):
            continue
        if any("=" in cell or len(cell.split()) > 4 for cell in cells):  # a sentence
            continue
        if "-" in cells or all(map(_UNIT_LIKE.fullmatch, cells)):
            units = [cell.strip("()[]-") for cell in cells]
            continue
        parts = [cell.replace("[", "(").partition("(") for cell in cells]
        own = [part[2].strip(" )]") or unit for part, unit in zip(parts, units, strict=True)]
        return [part[0].strip().upper() for part in parts], own
    return [""] * width, units
