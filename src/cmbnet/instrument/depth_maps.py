"""Maps of noise depth, from the variance or hit counts that come with observed maps."""

import re
from pathlib import Path

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Band
from cmbnet.sphere.fits import stated_unit
from cmbnet.sphere.fits_table import MapTable, open_table
from cmbnet.sphere.fits_units import uk_cmb_per
from cmbnet.sphere.inpaint import inpaint
from cmbnet.sphere.masks import split_column
from cmbnet.sphere.ordering import regrade
from cmbnet.sphere.resample import angles_in
from cmbnet.units import pixel_arcmin

_VARIANCE_COLUMNS = {"T": ["(II|TT)_?(COV|VAR).*"], "QU": ["QQ_?(COV|VAR).*", "UU_?(COV|VAR).*"]}


def depth_from_variance(source: str | Path, band: Band, nside: int, *, stokes: str, unit: str | None) -> np.ndarray:
    """(stokes, pixel) in µK arcmin, at `nside` or coarser. `unit` is that of the map whose variance this is."""
    table, columns = _open(source, _VARIANCE_COLUMNS[stokes])
    unit = unit or stated_unit(table, columns[0])
    if not unit:
        raise CmbnetError(f"{table.path} has no unit in its header: give noise.unit=, such as K_CMB for K_CMB²")
    unit = re.sub(r"(\^|\*\*)?2|²", "", unit)
    factor = uk_cmb_per(unit, table.path, ghz=band.ghz, mjy_sr_per_k=band.intensity_per_k())
    depth = np.sqrt(_mean_variance(table, table.read(columns), nside)) * factor * pixel_arcmin(table.nside)
    nominal = band.depth_uk_arcmin if stokes == "T" else band.pol_depth_uk_arcmin
    if nominal and not 1 / 30 < np.median(depth) / nominal < 30:
        raise CmbnetError(
            f"{table.path}, as a variance in ({unit})², gives {np.median(depth):.3g} µK arcmin where band {band.name} "
            f"has {nominal:g}: give its true unit with noise.unit=, or use noise=hits for counts"
        )
    return depth


def relative_depth_from_hits(source: str | Path, nside: int) -> np.ndarray:
    """(1, pixel) at `nside` or coarser, with a mean square of 1 over the observed sky."""
    table, columns = _open(source, ["HITS?|N_?OBS|N_?HITS?"])
    with np.errstate(divide="ignore"):
        variance = 1 / table.read(columns)
    usable = np.isfinite(variance) & (variance > 0)
    return np.sqrt(_mean_variance(table, variance, nside) / variance[usable].mean(dtype=np.float64))


def _open(source: str | Path, patterns: list[str]) -> tuple[MapTable, list[int]]:
    path, column = split_column(source)
    table = open_table(path)
    if column is None and len(table.columns) == 1:
        return table, list(table.columns)
    found = [table.find(pattern) for pattern in ([re.escape(column)] if column else patterns)]
    if None in found:
        raise CmbnetError(f"{path} holds {', '.join(table.columns.values())}: choose one, as in {path}:COLUMN")
    return table, [number for number in found if number]


def _mean_variance(table: MapTable, variance: np.ndarray, nside: int) -> np.ndarray:
    """The variance per original pixel, averaged over coarser Galactic pixels. Gaps follow their neighbours."""
    observed = (np.isfinite(variance) & (variance > 0)).all(axis=0)
    if not observed.any() or (variance < 0).any():
        raise CmbnetError(f"{table.path} has negative values, or none above zero: give a map of variance or of hits")
    nside = min(nside, table.nside)
    variance = regrade(inpaint(variance, observed), nside)
    if table.frame == "G":
        return variance
    from healpy import get_interp_val

    return np.stack([get_interp_val(single, *angles_in(table.frame, nside)) for single in variance])
