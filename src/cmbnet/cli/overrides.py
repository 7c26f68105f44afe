"""Letting users type paths and names as they are.

Hydra's grammar reads `1.10` as a number and `null` as nothing, and gives `=`, `,`, `(`, `[`, `~` and accents meanings
of their own. So the values of the options that hold text are put in quotes before Hydra sees them.
"""

import os
import re

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from cmbnet.errors import CmbnetError

_FOLDERS = {"out", "data_dir"}
_LISTS = {"ckpt", "runs", "maps", "halves", "bands", "noise.maps"}
PATH_KEYS = {
    *_FOLDERS,
    *_LISTS,
    *("instrument", "region", "mask", "analysis_mask", "map", "reference", "theory", "residual", "init", "weights"),
    *("sky.folder", "sky.pattern", "noise.folder", "noise.pattern"),
}
"""The options that hold paths or names of bands, which are text however much they look like something else."""

_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_INTERPOLATION = re.compile(r"\$\{[^}]*\}[^,\[\]]*")
_SWEEP_FUNCTION = re.compile(r"(range|choice|glob|sort|shuffle)\(.*\)")
_PLAIN = re.compile(r"[\w./:+\-*?@%|]*", re.ASCII)


def quote_override(argument: str, *, sweep: bool) -> str:
    """`key=value`, with the parts of the value that Hydra would misread put in quotes."""
    written_key, equals, value = argument.partition("=")
    key = written_key.lstrip("+")
    if not equals or _QUOTED.fullmatch(value) or _INTERPOLATION.fullmatch(value):
        return argument
    if key in _FOLDERS and not value:
        raise CmbnetError(f"{key}= is empty: give a folder")
    sweep = sweep and key != "out"
    if key not in PATH_KEYS:
        if value.startswith("{") or _is_understood(argument, sweep=sweep):
            return argument
        if re.fullmatch(r"[-\d.e]+(,[-\d.e]+)+", value):
            raise CmbnetError(f"{argument} has several values: add -m to sweep over them, or write a list as [{value}]")
    elif sweep and _SWEEP_FUNCTION.fullmatch(value):
        return argument
    return f"{written_key}={_Quoter(key, value).whole(sweep=sweep)}"


def quote(text: str) -> str:
    """Text as one Hydra value."""
    text = os.path.expanduser(text)  # noqa: PTH111 - this may be no path at all, which Path would tidy
    return QuotedString(re.sub(r"(\\*)\$\{", r"\1\1\\${", text), Quote.single).with_quotes()


def _is_understood(argument: str, *, sweep: bool) -> bool:
    try:
        return sweep >= OverridesParser.create().parse_override(argument).is_sweep_override()
    except HydraException:
        return False


def _exists(text: str) -> bool:
    """As a path or as FILE:COLUMN. Path.exists would fail on a list that is too long to be a name."""
    return any(os.path.exists(os.path.expanduser(path)) for path in (text, text.rpartition(":")[0]))  # noqa: PTH110, PTH111


def _names_file(text: str) -> bool:
    """Like `_exists`, but a column's name can't swallow the items that follow it."""
    return _exists(text) if re.fullmatch(r"[^,\[\]]*", text.rpartition(":")[2]) else _exists(f"{text}:")


class _Quoter:
    """Reads a value from left to right. A comma or bracket is part of a name if a file of that name exists."""

    def __init__(self, key: str, value: str) -> None:
        self._key, self._value, self._rest = key, value, value
        self._takes_lists = key in _LISTS or key not in PATH_KEYS

    def whole(self, *, sweep: bool) -> str:
        if _names_file(self._value) or not (sweep or (self._takes_lists and self._value.startswith("["))):
            return self._one(self._value)
        items = self._items()
        if self._rest or (len(items) > 1 and not sweep):
            raise self._error()
        return ",".join(items)

    def _items(self) -> list[str]:
        items = [self._item()]
        while self._take(","):
            items.append(self._item())
        return items

    def _item(self) -> str:
        rest = self._rest = self._rest.lstrip()
        if match := _QUOTED.match(rest) or _INTERPOLATION.match(rest):
            self._rest = rest[match.end() :]
            return match[0]
        ends = [found.start() for found in re.finditer(r"[,\]]|$", rest)]
        end = next((end for end in reversed(ends) if _names_file(rest[:end].rstrip())), None)
        if end is None and self._takes_lists and self._take("["):
            return self._list()
        if end is None:  # a glob, a band, or a file that is missing: its own brackets come in pairs
            end = next((end for end in ends if rest.count("[", 0, end) == rest.count("]", 0, end)), 0)
        if not end:
            raise self._error()
        self._rest = rest[end:]
        return self._one(rest[:end].rstrip())

    def _list(self) -> str:
        if self._take("]"):
            return "[]"
        items = self._items()
        if not self._take("]"):
            raise self._error()
        return f"[{','.join(items)}]"

    def _take(self, mark: str) -> bool:
        if found := self._rest.lstrip().startswith(mark):
            self._rest = self._rest.lstrip()[1:]
        return found

    def _one(self, text: str) -> str:
        if self._key not in PATH_KEYS:
            return text if _PLAIN.fullmatch(text) else quote(text)
        return text if text == "null" and self._key not in _FOLDERS and not _exists(text) else quote(text)

    def _error(self) -> CmbnetError:
        return CmbnetError(
            f"{self._key}={self._value} can't be split at its commas and brackets: close each list, and put a name "
            f"""that has them in quotes, as in "{self._key}=['a,1.fits',b.fits]\""""
        )
