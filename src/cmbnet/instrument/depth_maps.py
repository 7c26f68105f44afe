"""Maps of noise depth, from the variance or hit counts that come with observed maps."""

import re

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Band
from cmbnet.sphere.fits import MapTable, stated_unit, uk_cmb_per
from cmbnet.sphere.inpaint import inpaint
from cmbnet.sphere.ordering import regrade
from cmbnet.sphere.resample import angles_in
from cmbnet.sphere.transforms import nside_of
from cmbnet.units import pixel_arcmin

HIT_COLUMN = r"(N_?)?HITS?(_?(MAP|COUNT))?|N_?OBS"
_POWERS = {-2: r"IVAR\w*|INV_?(COV|VAR)\w*|WEIGHTS?", 2: r"COV\w*|VAR\w*", 1: r"RMS|SIGMA|STD(DEV)?|ERR(OR)?"}
"""The power of σ that a column of each name holds."""
VARIANCE_COLUMN = rf"(\w+_|II|TT|QQ|UU)?({'|'.join(_POWERS.values())})(_\w+)?"
_FIELDS = {"T": "II?|TT?|TEMP", "Q": "QQ?", "U": "UU?"}
_LEAST_HITS = 1e-6
"""Relative to the mean. It keeps the noise finite on the rim of a map of weights."""


def depth_from_variance(table: MapTable, band: Band, nside: int, *, stokes: str, unit: str | None) -> np.ndarray:
    """(stokes, pixel) in µK arcmin at `nside` or coarser, from σ², 1 / σ² or σ. `unit` replaces the header's."""
    columns = _variance_columns(table, stokes)
    base, powers = _unit_and_powers(table, columns[0], unit)
    values, observed = _read_positive(table, columns)
    to_depth = uk_cmb_per(base, f"{table.path} (noise.unit=)", band=band) * pixel_arcmin(table.nside)
    nominal = (band.depth_uk_arcmin if stokes == "T" else band.pol_depth_uk_arcmin) or band.depth_uk_arcmin
    typical = float(np.median(values[0, observed]))
    # Where the header leaves the power open, only a close match with the band's depth settles it.
    tolerance = 30 if len(powers) == 1 else 3
    matches = [power for power in powers if 1 / tolerance < typical ** (1 / power) * to_depth / nominal < tolerance]
    if len(matches) != 1:
        depth = typical ** (1 / powers[0]) * to_depth
        raise CmbnetError(
            f"{table.path}, read in ({base})^{powers[0]}, gives {depth:.3g} µK "
            f"arcmin where band {band.name} has {nominal:g}: give its true unit with noise.unit=, such as K_CMB^2, "
            "uK^-2 or uK^1, or use noise=hits for counts"
        )
    variance = (values.astype(np.float64) ** (2 / matches[0]) * to_depth**2).astype(np.float32)
    variance = regrade(inpaint(variance, observed), min(nside, table.nside))
    return _galactic(1 / variance, table.frame) ** -0.5


def relative_depth_from_hits(table: MapTable, nside: int) -> np.ndarray:
    """(1, pixel) at `nside` or coarser. Weighted by the hits, its mean square over the observed sky is 1.

    That is the depth which the same time would give if spread evenly. A plain mean would be ruled by the rim.
    """
    hits, observed = read_hits(table, fix="use noise=variance")
    hits /= hits[:, observed].mean(dtype=np.float64)
    hits = regrade(inpaint(hits, observed), min(nside, table.nside))
    return np.maximum(_galactic(hits, table.frame), _LEAST_HITS) ** -0.5


def read_hits(table: MapTable, *, fix: str) -> tuple[np.ndarray, np.ndarray]:
    """(1, pixel) hits, which are 1 where nothing was observed, and (pixel,) where something was."""
    column = next(iter(table.chosen), None) or table.find(HIT_COLUMN) or _only_column(table)
    if _split_unit(stated_unit(table, column))[1] == 2 or _named_power(table.columns[column]) in (1, 2):
        raise CmbnetError(f"{table.path} holds a variance or an error, not hits: {fix}")
    return _read_positive(table, [column])


def _variance_columns(table: MapTable, stokes: str) -> list[int]:
    """One for each field, or one that serves both Q and U."""
    if table.chosen:
        return list(table.chosen[: len(stokes)])
    kinds = "|".join(_POWERS.values())
    named = {key: table.find(rf"({words})_?({kinds})|({kinds})_({words})") for key, words in _FIELDS.items()}
    if all(found := [named[key] or 0 for key in stokes]):
        return found
    if any(named.values()):
        raise CmbnetError(
            f"{table.path} holds {', '.join(table.columns.values())}, and no variance of {stokes}: "
            f"give another file, or choose a column, as in {table.path}:COLUMN"
        )
    return [table.find(kinds) or _only_column(table)]


def _only_column(table: MapTable) -> int:
    if len(table.columns) > 1:
        names = ", ".join(table.columns.values())
        raise CmbnetError(f"{table.path} holds {names}: choose one, as in {table.path}:COLUMN")
    return next(iter(table.columns))


def _unit_and_powers(table: MapTable, column: int, given: str | None) -> tuple[str, tuple[int, ...]]:
    """The unit of σ, and the powers of σ that the column may hold."""
    (base, power), (stated_base, stated) = _split_unit(given or ""), _split_unit(stated_unit(table, column))
    named = _named_power(table.columns[column])
    if not (base := base or stated_base):
        raise CmbnetError(f"{table.path} has no unit in its header: give noise.unit=, such as K_CMB^2 or uK^-2")
    # People keep the name of the covariance for its inverse, but not the other way round.
    if not power and stated and named not in (None, stated, 2):
        raise CmbnetError(
            f"{table.path} has the column {table.columns[column]} in {stated_unit(table, column)}, which contradicts "
            "its name: give its true unit with noise.unit=, such as K_CMB^2, uK^-2 or uK^1"
        )
    power = power or stated or named or (2 if given else None)
    return base, (power,) if power else (2, 1)


def _split_unit(unit: str) -> tuple[str, int | None]:
    """The unit of σ and its power, from spellings such as K_CMB^2, (MJy/sr)**2, uK-2, 1/uK2 and mK²."""
    text = unit.replace("²", "^2").replace("⁻", "-").replace(" ", "")
    text, inverted = re.subn(r"^1?/", "", text)
    exponents = list(re.finditer(r"(?<!sr)(?<!sr[-^])(?<!sr\^-)[\^*{(]*(-?)\^?(2|(?<=[\^*{(])1)[})]?", text))
    if not exponents:
        return text, -2 if inverted else None
    sign = -1 if inverted or exponents[0][1] else 1
    return re.sub(r"[\^*{(]*-?\^?2|\^1", "", text), sign * int(exponents[0][2])


def _named_power(name: str) -> int | None:
    return next((power for power, kind in _POWERS.items() if re.search(rf"(^|_|II|TT|QQ|UU)({kind})", name)), None)


def _read_positive(table: MapTable, columns: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """(column, pixel) values, which are 1 where nothing was observed, and (pixel,) where something was."""
    values = table.read(columns)
    observed = (values > 0).all(axis=0)
    # Smoothing or rotating a map of hits leaves small negative values around it.
    if not observed.any() or np.nanmin(values) < -1e-2 * values[:, observed].mean():
        raise CmbnetError(f"{table.path} has negative values, or none above zero: give a map of variance or of hits")
    np.copyto(values, 1, where=~observed)
    return values, observed


def _galactic(weights: np.ndarray, frame: str) -> np.ndarray:
    """Weights are what is interpolated, since a barely seen pixel's variance would swamp its neighbours'."""
    if frame == "G":
        return weights
    from healpy import get_interp_val

    return np.stack([get_interp_val(single, *angles_in(frame, nside_of(weights))) for single in weights])
