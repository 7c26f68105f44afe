"""Which columns of a map file hold T, Q and U."""

import re
from typing import TYPE_CHECKING

from cmbnet.errors import CmbnetError

if TYPE_CHECKING:
    from cmbnet.sphere.fits.table import MapTable

COLUMN_NAMES = {"T": "I_STOKES", "Q": "Q_STOKES", "U": "U_STOKES"}
_WORDS = {"T": "I|T|TEMP|TEMPERATURE|INTENSITY", "Q": "Q", "U": "U"}
_PLAIN = "STOKES|POL[A-Z]*|MEAN|ML|MAP|CMB|SIGNAL"
"""Words that say no more of a column than that it is the map."""
_AUXILIARY = re.compile(
    r"HIT|N_?OBS|COV|MASK|SIGMA|ERR|VAR|WEIGHT|OUTSIDE|RMS|STD|UNCERT|CHI_?(SQ|2)|FLAG|NOISE|^(II|IQ|IU|QQ|QU|UU)$"
)
_UNNAMED = re.compile(r"(UNKNOWN|COL(UMN)?|C|F(IELD)?|MAP|SIGNAL|DATA|SIMULATION)?[_ ]?\d+")


def is_auxiliary(name: str) -> bool:
    """Whether a column or an extension of this name says how well the sky is known, and isn't the sky."""
    return bool(_AUXILIARY.search(name))


def named_columns(table: MapTable) -> dict[str, int]:
    """The columns whose names say that they are T, Q or U. Of several, such as I_100 and I_143, none is."""
    named = {}
    for stokes, words in _WORDS.items():
        sky = _sky_columns(table).items()
        plain = [n for n, name in sky if re.fullmatch(rf"(({_PLAIN})[_ -]?)?({words})([_ -]?({_PLAIN}))?", name)]
        loose = [n for n, name in sky if re.search(rf"(?<![A-Z])({words})(?![A-Z])", name)]
        if plain or len(loose) == 1:
            named[stokes] = (plain or loose)[0]
    return named


def stokes_columns(table: MapTable, stokes: str) -> tuple[int, ...]:
    """The columns that were chosen, or are named as these fields. Unnamed ones are T, or Q U, or T Q U."""
    if table.chosen:
        if len(table.chosen) != len(stokes):
            form = "+".join(f"{key}_COLUMN" for key in stokes)
            raise CmbnetError(f"{table.path}: {stokes} needs one column for each field, as in {table.path}:{form}")
        return table.chosen
    sky, named = _sky_columns(table), named_columns(table)
    if len(sky) == 1 and not named:
        named = {"T": next(iter(sky))}
    elif not named.keys() & {"Q", "U"} and len(sky) in (2, 3):
        unnamed = [number for number, name in sky.items() if _UNNAMED.fullmatch(name)]
        if unnamed[-2:] == list(sky)[-2:]:
            named = dict(zip("TQU"[-len(sky) :], sky, strict=True))
    if all(key in named for key in stokes):
        return tuple(named[key] for key in stokes)
    listed, spare = ", ".join(table.columns.values()), [name for n, name in sky.items() if n not in named.values()]
    if len(spare) >= len(stokes):
        raise CmbnetError(f"{table.path} holds {listed}: choose, as in {table.path}:{'+'.join(spare[: len(stokes)])}")
    wanted = " and ".join(COLUMN_NAMES[key] for key in stokes)
    raise CmbnetError(f"{table.path} has only the columns {listed}: give one with {wanted}")


def _sky_columns(table: MapTable) -> dict[int, str]:
    """Noise counts as the map only in a file that holds nothing else, as a simulation of it does."""
    columns = table.columns.items()
    sky = {number: name for number, name in columns if not is_auxiliary(name)}
    return sky or {number: name for number, name in columns if not is_auxiliary(name.replace("NOISE", ""))}
