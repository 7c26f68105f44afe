"""Which skies a user's folder holds, and which split each belongs to."""

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from cmbnet.errors import CmbnetError
from cmbnet.settings import digest
from cmbnet.sky.settings import ListedSky, Sky, Split

LAYOUT = "a folder for each sky, with a FITS file for each band and truth.fits"
_FEWEST: dict[Split, int] = {"test": 2, "val": 1, "train": 1}
_MOST_VALIDATED = 16  # by default, since a run goes through them several times
_BLOCK_BYTES = 1 << 16

Listing = dict[Split, tuple[ListedSky, ...]]


def sky_files(sky: Sky, name: str) -> tuple[Path, list[Path]]:
    """One sky's truth, and its other files, among which are the bands."""
    folder = Path(sky.folder or "", name)
    truths = [path for path in _visible(folder, "*") if re.fullmatch(r"truth\.fits(\.gz)?", path.name, re.IGNORECASE)]
    if len(truths) != 1:
        raise CmbnetError(f"{folder} has {len(truths) or 'no'} truth.fits: sky.folder must hold {LAYOUT}")
    return truths[0], [path for path in _visible(folder, sky.pattern) if path not in truths]


def list_skies(sky: Sky) -> list[ListedSky]:
    """Every sky of the folder. Folders without FITS files, such as one of logs, are none."""
    root = Path(sky.folder or "")
    if not root.is_dir():
        raise CmbnetError(f"sky.folder={root}: there is no such folder: give one that holds {LAYOUT}")
    if Path(sky.pattern).is_absolute() or not sky.pattern:
        raise CmbnetError(f"sky.pattern={sky.pattern} must name files inside a sky's folder, such as 'total_*.fits'")
    names = [path.name for path in sorted(root.glob("[!.]*/")) if _visible(path, "*.fits*")]
    if not names:
        raise CmbnetError(f"sky.folder={root} has no skies: it must hold {LAYOUT}")
    return [_listed(sky, name) for name in names]


def refreshed(sky: Sky) -> Listing:
    """The sky's listing with its files as they are now. Skies that are gone stay as they were, for a finished store."""
    listing = {
        split: tuple(_listed(sky, one.name) if _visible(Path(sky.folder or "", one.name), "*") else one for one in part)
        for split, part in sky.listing.items()
    }
    _require_separate(listing, sky)
    return listing


def divide(sky: Sky, counts: Mapping[Split, int | None]) -> Listing:
    """Splits of these sizes. Where None, test and validation take a tenth each, and training takes the rest."""
    skies = _shuffled(list_skies(sky))
    tenth = len(skies) // 10
    sizes: dict[Split, int] = {
        "test": counts["test"] or max(_FEWEST["test"], tenth),
        "val": counts["val"] or max(_FEWEST["val"], min(tenth, _MOST_VALIDATED)),
    }
    sizes["train"] = counts["train"] or max(_FEWEST["train"], len(skies) - sum(sizes.values()))
    for split in ("val", "test"):  # a default gives way to the counts that were asked for
        if not counts[split]:
            sizes[split] = max(_FEWEST[split], sizes[split] - max(0, sum(sizes.values()) - len(skies)))
    if sum(sizes.values()) > len(skies):
        raise CmbnetError(
            f"{sky.folder} has {len(skies)} skies, and training, validation and testing need their own "
            f"{sizes['train']}, {sizes['val']} and {sizes['test']}: add skies, or lower skies.train, .val or .test"
        )
    listing: Listing = {}
    for split, size in sizes.items():
        listing[split], skies = _by_name(skies[:size]), skies[size:]
    _require_separate(listing, sky)
    return listing


def unseen(sky: Sky, seen: Collection[ListedSky], count: int | None) -> tuple[ListedSky, ...]:
    """`count` skies of the folder, or all, whose CMB is none of those that were `seen`."""
    truths = {one.truth for one in seen}
    skies = [one for one in _shuffled(list_skies(sky)) if one.truth not in truths]
    if len(skies) < (needed := count or _FEWEST["test"]):
        raise CmbnetError(
            f"{sky.folder} has {len(skies)} skies{' that training has not seen' if seen else ''}, and the test needs "
            f"{needed}: add skies{', or lower skies=' if count else ''}"
        )
    return _by_name(skies[:count])


def _visible(folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if path.is_file() and not path.name.startswith("."))


def _listed(sky: Sky, name: str) -> ListedSky:
    truth, others = sky_files(sky, name)
    stamps = [[path.name, (status := path.stat()).st_size, status.st_mtime_ns] for path in (truth, *others)]
    return ListedSky(name=name, truth=_sample(truth), files=digest(stamps))


def _sample(path: Path) -> str:
    """A digest of the first block with data from the middle on: past the header, and past a patch's blank pixels."""
    with path.open("rb") as stream:
        for start in (path.stat().st_size // 2, 0):
            stream.seek(start)
            while block := stream.read(_BLOCK_BYTES):
                if len(set(block)) > 128:  # a header or a blank has few distinct bytes
                    return hashlib.sha256(block).hexdigest()[:12]
    return hashlib.sha256(path.read_bytes()).hexdigest()[:12]


def _shuffled(skies: Sequence[ListedSky]) -> list[ListedSky]:
    """An order that mixes skies which are named by their kind, and that more skies don't upset."""
    return sorted(skies, key=lambda one: digest(one.name))


def _by_name(skies: Sequence[ListedSky]) -> tuple[ListedSky, ...]:
    return tuple(sorted(skies, key=lambda one: one.name))


def _require_separate(listing: Listing, sky: Sky) -> None:
    first: dict[str, tuple[Split, str]] = {}
    for split, skies in listing.items():
        for one in skies:
            other_split, other = first.setdefault(one.truth, (split, one.name))
            if other_split != split:
                raise CmbnetError(
                    f"{sky.folder}: {other} and {one.name} have the same truth.fits, so the {other_split} and {split} "
                    "skies would share a CMB: give each sky its own"
                )
