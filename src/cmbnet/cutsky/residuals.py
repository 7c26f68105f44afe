"""A guess at the foregrounds that are left in a map, by which the estimators are ranked."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cmbnet.cutsky.cut_map import Source
from cmbnet.cutsky.ranking import galactic_bar
from cmbnet.errors import CmbnetError
from cmbnet.io.tables import split_source
from cmbnet.sphere.arrays import as_maps
from cmbnet.sphere.fits import open_map, uk_cmb_per


@dataclass(frozen=True)
class Residuals:
    """`make` gives the maps (template, pixel) in µK. It may be slow, so it is called after every check has passed."""

    source: str
    description: str
    make: Callable[[], np.ndarray]


def is_model(source: str | Path) -> bool:
    """Whether `residual=` names a checkpoint or a run folder."""
    path = Path(source).expanduser()
    return str(source) != "bar" and (path.is_dir() or path.suffix == ".ckpt")


def open_residuals(source: Source | Residuals, mask: np.ndarray, *, unit: str | None) -> Residuals:
    """From "bar", a FITS map, or an array of one or more maps. Pixels without a value have no residual."""
    if isinstance(source, Residuals):
        return source
    if not isinstance(source, str | Path):
        maps = np.nan_to_num(as_maps(source, name="the residuals")) * uk_cmb_per(unit or "uK", "residual_unit=")
        return Residuals("array", "the given array", lambda: maps.reshape(-1, maps.shape[-1]))
    if str(source) == "bar":
        description = "the paper's Galactic bar, an illustration and no measurement of this map"
        return Residuals("bar", description, lambda: galactic_bar(mask)[None])
    if is_model(source):
        raise CmbnetError(f"{source} is a model: give residual=cmbnet.evaluation.residuals.model_residuals(path)")
    if not (path := split_source(source)[0]).exists():
        raise CmbnetError(f"{path}: no such file: residual= takes bar, a FITS map, a checkpoint or a run folder")
    file = open_map(source, unit=unit, unit_option="residual_unit")
    return Residuals(str(source), f"the map in {source}", lambda: file.read(check=False, keep_zeros=True).values)
