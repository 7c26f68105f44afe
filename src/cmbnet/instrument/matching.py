"""Checking that a list of files, one for each band, is in the bands' order."""

import re
from collections.abc import Sequence
from pathlib import Path

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Band, Instrument
from cmbnet.sphere.fits import MapTable, open_table, stated_ghz

_FREQUENCY_TOLERANCE = 0.12
"""Headers may give a band's effective frequency, such as 28.4 GHz for Planck's 30."""
_OTHER_NUMBERS = re.compile(
    r"(?<![a-z])(n|ns|nside|mc|sim|seed|real|realization|realisation|run|lmax|fwhm|gal|v|r|pr|dr|hm|split)[_-]?\d+"
    r"(?![\d.]*[_-]?ghz)|\d+[_-]?(arcmin|amin|deg|yr)|(?<!\d)0\d{3,}"
)
"""Numbers in a file's name that count something else than a frequency."""


def open_band_tables(
    sources: Sequence[str | Path],
    instrument: Instrument,
    *,
    option: str = "maps",
    frame: str | None = None,
    holding: str | None = None,
    shared: bool = False,
) -> list[MapTable]:
    """One table for each band of `instrument.select()`, unless headers or names contradict their order.

    `option` is what errors call the list. `shared` lets one file serve several bands, as a hit map may. `frame` and
    `holding` are `open_table`'s.
    """
    used = instrument.select()
    order = f"give one for each of {used.name}'s bands {', '.join(used.names)}, in that order"
    if len(sources) != len(used.bands):
        raise CmbnetError(f"{option} has {len(sources)} files ({', '.join(Path(s).name for s in sources)}): {order}")
    tables = [open_table(source, frame=frame, holding=holding) for source in sources]
    for table, band in zip(tables, used.bands, strict=True):
        uses = sum(same_map(table, other) for other in tables)
        if uses > 1 and not shared:
            raise CmbnetError(f"{table.path} is given twice: {order}")
        if uses == 1 and (other := other_band(table, band, instrument, among=tables)):
            raise CmbnetError(f"{table.path} is {other}, but stands in the place of band {band.name}: {order}")
    return tables


def same_map(first: MapTable, second: MapTable) -> bool:
    """Whether two tables are the same columns of the same file."""
    return first.path.samefile(second.path) and (first.offset, first.chosen) == (second.offset, second.chosen)


def other_band(table: MapTable, band: Band, instrument: Instrument, *, among: Sequence[MapTable] = ()) -> str | None:
    """Words for the band that a file plainly is, if that isn't `band`. Its header counts before its name."""
    stated = table.text("FREQ", "BAND", "CHANNEL")
    if (label := _plain(re.sub(r"[-_ ]?band$", "", stated.lower()))) in map(_plain, instrument.names):
        return None if label == _plain(band.name) else f"band {stated} by its header"
    if (ghz := stated_ghz(table)) is not None:
        return None if _suits(ghz, band, instrument) else f"at {ghz:g} GHz by its header"
    named = band_in_name(_label(table), band, instrument, others=[_label(each) for each in among if each is not table])
    return named and f"{named} by its name"


def band_in_name(name: str, band: Band, instrument: Instrument, *, others: Sequence[str] = ()) -> str | None:
    """Words for the band that a file's name plainly gives, if that isn't `band`.

    A word that the names of the `others` in the list all share says nothing of the band. Nor does a band's name that is
    a single character or a common word, unless other files in the list are named after bands too.
    """
    words = _words(name)
    other_words = [_words(other) for other in others]
    words -= set.intersection(*other_words) if other_words else set()
    if _named(band, words):
        return None
    for ghz in re.findall(r"(\d+(?:\.\d+)?)[_ -]?ghz", name.lower()):
        if (not others or not all(ghz in other for other in others)) and not _suits(float(ghz), band, instrument):
            return f"at {float(ghz):g} GHz"
    found = [each for each in instrument.bands if _named(each, words)]
    if len(found) != 1:
        return None
    distinctive = f"{found[0].ghz:.0f}" in words or re.search(r"\d\d", found[0].name)
    in_company = any(_named(each, theirs) for theirs in other_words for each in instrument.bands if each != found[0])
    counting = all(each.name.isdigit() and len(each.name) == 1 for each in instrument.bands)
    return f"band {found[0].name}" if distinctive or (in_company and not counting) else None


def _suits(ghz: float, band: Band, instrument: Instrument) -> bool:
    nearest = min(abs(other.ghz - ghz) for other in instrument.bands)
    return abs(band.ghz - ghz) <= min(nearest, _FREQUENCY_TOLERANCE * band.ghz)


def _label(table: MapTable) -> str:
    """The file's name, with those of the columns that were chosen."""
    return " ".join([table.path.name, *(table.columns[number] for number in table.chosen)])


def _named(band: Band, words: set[str]) -> bool:
    own = set(map(_plain, re.findall(r"\d+|[a-z]+", band.name.lower())))
    return bool(own and own <= words) or f"{band.ghz:.0f}" in words


def _words(name: str) -> set[str]:
    return set(map(_plain, re.findall(r"\d+|[a-z]+", _OTHER_NUMBERS.sub(" ", name.lower()))))


def _plain(name: str) -> str:
    """030 and 30 are one band."""
    return name.lower().lstrip("0") or name
