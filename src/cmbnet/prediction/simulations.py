"""Many skies through one set of weights: finding their files, and the mean and scatter of their results."""

import glob
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from cmbnet.cleaners.protocol import Cleaned
from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Instrument
from cmbnet.io.tables import split_source
from cmbnet.observations.sources import listed
from cmbnet.prediction.result import Prediction, joined

_LAYOUTS = "a folder with a folder for each sky, a glob over such folders, or a glob for each band"


def find_skies(maps: Sequence[str], instrument: Instrument) -> dict[str, list[str]]:
    """Each sky's name and files, if `maps` gives more than one map for each band; otherwise nothing."""
    count = len(instrument.bands)
    if len(maps) == 1 and (root := Path(maps[0]).expanduser()).is_dir():
        return _in_folder(root, instrument)
    matches = [[str(path) for path in listed(pattern)] for pattern in maps]
    if sum(map(len, matches)) <= count or not any(map(glob.has_magic, maps)):
        return {}
    if len(maps) == count > 1 and len({*map(len, matches)}) == 1:
        skies = [list(files) for files in zip(*matches, strict=True)]
    elif len(maps) == 1:
        skies = [list(files) for _, files in groupby(matches[0], lambda path: split_source(path)[0].parent)]
    else:
        raise CmbnetError(f"the globs of maps match {', '.join(str(len(m)) for m in matches)} files: give {_LAYOUTS}")
    if len(skies) == 1:
        return {}
    firsts = [split_source(files[0])[0] for files in skies]
    for names in ([path.parent.name for path in firsts], [path.name.split(".fits")[0] for path in firsts]):
        if len(set(names)) == len(skies) and all(name.strip(".") for name in names):
            return dict(zip(names, skies, strict=True))
    return {f"{number:04}": files for number, files in enumerate(skies)}


def _in_folder(root: Path, instrument: Instrument) -> dict[str, list[str]]:
    from cmbnet.simulation.folder.reading import band_files

    skies = {}
    for folder in sorted(root.glob("[!.]*/")):
        if files := [path for path in sorted(folder.glob("[!.]*.fits*")) if path.name.split(".")[0] != "truth"]:
            try:
                skies[folder.name] = [str(path) for path in band_files(files, instrument, None, folder)]
            except CmbnetError as error:
                fix = f"name the bands' files with a glob, as in maps='{root}/*/noise_*.fits'"
                raise CmbnetError(f"{str(error).rpartition(': ')[0] or error}: {fix}") from None
    if not skies:
        raise CmbnetError(f"maps={root} has no folders of FITS files: give {_LAYOUTS}")
    return skies


class Scatter:
    """The mean and standard deviation of each pixel over the results that are added, where all of them are kept."""

    def __init__(self) -> None:
        self._count = 0
        self._parts: list[Prediction] = []
        self._sums: list[np.ndarray] = []
        self._kept: list[np.ndarray] = []

    def add(self, prediction: Prediction) -> None:
        if not self._count:
            self._parts = list(prediction.parts)
            self._sums = [np.zeros((2, *part.cmb.shape), np.float32) for part in self._parts]
            self._kept = [part.kept.copy() for part in self._parts]
        self._count += 1
        for part, (mean, squares), kept in zip(prediction.parts, self._sums, self._kept, strict=True):
            kept &= part.kept
            step = part.cmb - mean  # Welford's update, which keeps its precision beside a large mean
            mean += step / self._count
            squares += step * (part.cmb - mean)

    def result(self) -> Prediction:
        """The mean, with the scatter of one sky as its `sigma`."""
        parts = zip(self._parts, self._sums, self._kept, strict=True)
        return joined(
            [
                replace(part, cleaned=Cleaned(mean * kept, kept, np.sqrt(squares / max(self._count - 1, 1)) * kept))
                for part, (mean, squares), kept in parts
            ]
        )
