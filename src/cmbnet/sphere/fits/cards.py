"""What a map's header states, in the cards and spellings of the archives and of HEALPix's programs."""

import math
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cmbnet.errors import CmbnetError

if TYPE_CHECKING:
    from cmbnet.sphere.fits.table import MapTable

FRAME_NAMES = {"G": "Galactic", "C": "equatorial", "E": "ecliptic"}
_FRAMES = {"G": r"G|GAL.*", "C": r"C|Q|(CEL|EQ|ICRS|FK5|J2000|RA.?DEC).*", "E": r"E|ECL.*|BARYCENTRIC\w*ECLIPTIC"}
_FRAME_CARDS = ("COORDSYS", "SKYCOORD", "COORD", "COORDS", "COORDTYP")
_UNSTATED = ("", "UNKNOWN", "NONE", "N/A")
_ARCMIN_PER = {r"arc.?min|amin\b|'$": 1, r"arc.?sec|asec\b": 1 / 60, r"\bdeg": 60, r"\brad": 10800 / math.pi}
_BEAM_CARDS = {"BEAMSIZE": 1, "FWHM": None, "BEAMFWHM": None, "BEAM": None, "BMAJ": 60}
"""With the arcminutes per unit of those that have a conventional one."""
_WIDEST_BEAM_DEG = 15
_GHZ_PER = {"HZ": 1e-9, "KHZ": 1e-6, "MHZ": 1e-3, "GHZ": 1.0, "THZ": 1e3}


def card_text(header: Any, *keys: str) -> str:
    """The first of these cards that has a value, or nothing."""
    return next((text for key in keys if header.get(key) is not None and (text := str(header[key]).strip())), "")


def frame_code(name: str, *, where: str = "frame=") -> str:
    """G, C or E from a frame's letter or name."""
    for code, spellings in _FRAMES.items():
        if re.fullmatch(spellings, name.strip().upper()):
            return code
    raise CmbnetError(f"{where} has the unknown frame {name}: give G (Galactic), C (equatorial) or E (ecliptic)")


def stated_frame(path: Path, header: Any) -> str | None:
    cards = _stated(header, *_FRAME_CARDS)
    frames = {frame_code(value, where=f"{key} in {path}") for key, value in cards}
    if len(frames) > 1:
        raise CmbnetError(f"{path} states two frames, {_listed(cards)}: delete the wrong card")
    # RADESYS only refines another card, but alone it means equatorial.
    return frames.pop() if frames else "C" if card_text(header, "RADESYS").upper() in ("ICRS", "FK5") else None


def stated_nested(path: Path, header: Any) -> bool:
    cards = _stated(header, "ORDERING")
    orderings = {value.removesuffix("ED") for _, value in cards}
    if orderings not in ({"RING"}, {"NEST"}):
        found = _listed(cards) or "no ORDERING in its header"
        raise CmbnetError(f"{path} has {found}: set it to RING or NESTED, for example with astropy.io.fits.setval")
    return orderings == {"NEST"}


def stated_u_sign(table: MapTable) -> int:
    """The factor that brings U to the COSMO convention."""
    cards = _stated(table.header, "POLCCONV", "POLCONV", "POL_CONV", "POLAR_CONV")
    conventions = {value.replace("HEALPIX", "COSMO") for _, value in cards}
    if conventions not in (set(), {"COSMO"}, {"IAU"}):
        raise CmbnetError(f"{table.path} has {_listed(cards)}: set POLCCONV to COSMO or IAU")
    return -1 if conventions == {"IAU"} else 1


def stated_unit(table: MapTable, column: int) -> str:
    units = (table.text(key) for key in (f"TUNIT{column}", "BUNIT", "UNITS", "UNIT"))
    return next((unit for unit in units if unit.upper() not in _UNSTATED), "")


def stated_ghz(table: MapTable) -> float | None:
    for key in ("FREQ", "FREQUENC", "FREQUENCY", "RESTFREQ", "RESTFRQ"):
        if match := re.fullmatch(r"(\d+\.?\d*(?:E[-+]?\d+)?)\s*([KMGT]?HZ)?", table.text(key).upper()):
            value, commented = float(match[1]), re.search(r"\b[KMGT]?HZ\b", table.header.comments[key].upper())
            unit = match[2] or (commented[0] if commented else "HZ" if value > 1e6 else "GHZ")
            return value * _GHZ_PER[unit] or None
    return None


def stated_fwhm_arcmin(table: MapTable, *, expected: float | None = None) -> float | None:
    """The Gaussian beam. Its unit is in the card's value or comment, or else is the card's conventional one.

    FWHM has no such unit: HEALPix writes degrees, healpy's users radians, and most others arcminutes. It counts if only
    one of them is possible or gives the `expected` beam. If not it is refused, or unknown if none is expected.
    """
    for key, convention in _BEAM_CARDS.items():
        match = re.fullmatch(r"(\d*\.?\d+(?:e[-+]?\d+)?)\.?\s*([a-z' ]*)", table.text(key).lower())
        if match is None:
            continue
        value, words = float(match[1]), match[2] or table.header.comments[key].lower()
        units = (per for pattern, per in _ARCMIN_PER.items() if re.search(pattern, words))
        if scale := next(units, convention) or (value == 0 or value > _WIDEST_BEAM_DEG):
            return value * scale
        if expected is None:
            return None
        for scale in _ARCMIN_PER.values():
            if math.isclose(value * scale, expected, rel_tol=0.2):
                return value * scale
        raise CmbnetError(
            f"{table.path} has {key} = {value:g} with no unit, and its band's beam is {expected:g}′: "
            "set BEAMSIZE to the map's beam in arcminutes"
        )
    return None


def _stated(header: Any, *keys: str) -> list[tuple[str, str]]:
    """Every card of these names that has a value, those of the primary header included."""
    cards = ((card.keyword, card.value) for card in header.cards if card.keyword in keys)
    texts = ((key, value.strip().upper()) for key, value in cards if isinstance(value, str))
    return [(key, text) for key, text in texts if text not in _UNSTATED]


def _listed(cards: list[tuple[str, str]]) -> str:
    return " and ".join(dict.fromkeys(f"{key} = {value}" for key, value in cards))
