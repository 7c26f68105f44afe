"""Which files of a folder are one band's noise realisations, remembered so that the folder can be deleted."""

import json
import re
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cmbnet.errors import CmbnetError
from cmbnet.io.atomic import write_json
from cmbnet.settings import digest

_FORMAT = 2
_SPLIT = re.compile(
    r"(?<![a-z])(hm|hr|oe|half[-_]?(mission|ring)?|odd[-_]?even|ringhalf|detset|ds|survey|year|split)[-_]?\d(?!\d)"
    r"|(?<![a-z])(odd|even)(ring)?(?![a-z])",
    re.IGNORECASE,
)
"""How the archives name a part of the mission."""


@dataclass(frozen=True)
class Listing:
    """One band's files."""

    record: Path
    """Where the listing is remembered."""
    files: dict[str, int | str]
    """By name in order, a stamp that changes with the file. In format 1 it is the size."""
    sketches: dict[str, list[list[float]]]
    """For each store made of these files, a few numbers that tell its realisations apart."""

    @classmethod
    def of(cls, folder: Path, pattern: str, band: str, data_dir: Path) -> Self:
        """What the folder holds now, or if it holds nothing of this band, what it held when it was converted."""
        if Path(pattern).is_absolute():
            raise CmbnetError(f"noise.pattern={pattern} must be relative to noise.folder")
        own_pattern = pattern.replace("{band}", band)
        record = data_dir / f"noise-files-{digest([str(folder), own_pattern])}.json"
        paths = _realisations(folder, pattern, band)
        known, sketches = _recall(record, refuse=not paths)
        files: dict[str, int | str] = {name: _stamp(path) for name, path in paths.items()}
        if not files or _unchanged_since_format_1(paths, known, record):
            files = known
        if not files and not folder.is_dir():
            raise CmbnetError(f"{folder}: no such folder, and no converted copy in {data_dir}: check noise.folder")
        if len(files) < 3:
            raise CmbnetError(
                f"{folder} has {len(files)} files named {own_pattern}, and training, validation and testing each need "
                "their own: add files or change noise.pattern"
            )
        return cls(record, files, sketches if files == known else {})

    def remember(self, store: str, sketches: list[list[float]]) -> None:
        write_json(self.record, {"format": _FORMAT, "files": self.files, "sketches": self.sketches | {store: sketches}})


def _realisations(folder: Path, pattern: str, band: str) -> dict[str, Path]:
    """The band's maps of the full mission, by name in order. Archives pad a band's name to three digits."""
    globs = (folder.glob(pattern.replace("{band}", name)) for name in (band, band.zfill(3) if band.isdigit() else band))
    found = max(([path for path in paths if path.is_file() and path.name[0] != "."] for paths in globs), key=len)
    names = sorted(str(path.relative_to(folder)) for path in found)
    names = [name for name in names if not _SPLIT.search(name)] or names
    # Realisations differ only in their numbers. A second series is something else, such as the CMB or another split.
    series = {name: (re.sub(r"\d+", "", name), "".join(m[0] for m in _SPLIT.finditer(name))) for name in names}
    kinds = [kind for kind, count in Counter(series.values()).items() if count > 1]
    if len(noise := [kind for kind in kinds if "noise" in kind[0].lower()]) == 1:
        names = [name for name in names if "noise" in name.lower() and series[name][1] == noise[0][1]]
    elif len(kinds) > 1:
        first, second = (next(name for name in names if series[name] == kind) for kind in (noise or kinds)[:2])
        raise CmbnetError(f"{folder} has files like {first} and like {second}: choose one kind with noise.pattern=")
    return {name: folder / name for name in names}


def _stamp(path: Path) -> str:
    """Realisations all have one size, and a copy may keep its time, so the first values count too."""
    with path.open("rb") as stream:
        start = zlib.crc32(stream.read(1 << 16))
    return f"{path.stat().st_size}-{path.stat().st_mtime_ns}-{start:08x}"


def _unchanged_since_format_1(paths: dict[str, Path], known: dict[str, int | str], record: Path) -> bool:
    """Sizes alone can't show a change, but a file's change time shows one that came after the record."""
    stats = {name: path.stat() for name, path in paths.items()}
    same_sizes = known == {name: stat.st_size for name, stat in stats.items()}
    return same_sizes and all(stat.st_ctime_ns <= record.stat().st_mtime_ns for stat in stats.values())


def _recall(record: Path, *, refuse: bool) -> tuple[dict[str, int | str], dict[str, list[list[float]]]]:
    """The remembered files and sketches. A damaged record is made again from the folder, unless that is gone."""
    try:
        found = dict(json.loads(record.read_bytes()))
        if "format" not in found:
            return found, {}
        if found["format"] > _FORMAT:
            raise CmbnetError(f"{record} was written by a newer cmbnet: upgrade, or delete it")
        return dict(found["files"]), dict(found["sketches"])
    except FileNotFoundError:
        return {}, {}
    except ValueError, TypeError, KeyError:
        if refuse:
            raise CmbnetError(f"{record} is damaged: restore it, or the folder of noise realisations") from None
        return {}, {}
