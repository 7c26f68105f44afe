"""Masks: boolean RING maps in which True is kept."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from cmbnet.errors import CmbnetError
from cmbnet.sphere.arrays import as_mask
from cmbnet.sphere.fits import MapTable, open_table
from cmbnet.sphere.fits.columns import is_auxiliary, named_columns
from cmbnet.sphere.layout import padded_face
from cmbnet.sphere.ordering import pixel_vectors, regrade
from cmbnet.sphere.resample import resample_mask
from cmbnet.sphere.transforms import nside_of

BUILT_IN = "galactic"


def galactic_mask(nside: int) -> np.ndarray:
    """A smooth cut of the plane that keeps 80% of the sky: |b| < 8° at the anticentre and 20° at the bulge."""
    x, y, z = pixel_vectors(nside).T
    half_width_deg = 8 + 12 * np.exp(-0.5 * (np.degrees(np.arctan2(y, x)) / 43) ** 2)
    return np.abs(z) > np.sin(np.radians(half_width_deg))


def read_mask(source: str | Path | ArrayLike, nside: int | None = None, *, stokes: str = "T") -> np.ndarray:
    """The built-in "galactic" mask, that in "FILE" or "FILE:COLUMN", or an array, at any Nside (by default its own).

    Values above one half are kept. A coarser pixel is kept only if all of it is.
    """
    if not isinstance(source, str | Path):
        return as_mask(source, nside)
    if str(source) == BUILT_IN:
        if nside is None:
            raise CmbnetError("the built-in mask has no resolution of its own: give an Nside")
        return galactic_mask(nside)
    native, table = mask_in_file(source, stokes)
    return as_mask(resample_mask(native, nside or table.nside, frame=table.frame), name=str(table.path))


def mask_in_file(source: str | Path, stokes: str) -> tuple[np.ndarray, MapTable]:
    """The mask in "FILE" or "FILE:COLUMN" at its own Nside and in its own frame, and its table."""
    values, table = mask_values(source, stokes)
    return as_mask(values, name=str(table.path)), table


def mask_values(source: str | Path, stokes: str) -> tuple[np.ndarray, MapTable]:
    """The same as the numbers that the file holds, which lie between 0 and 1 where it is apodized."""
    table = open_table(source, holding=".*MASK.*")
    return table.read([_mask_column(table, stokes)])[0], table


def _mask_column(table: MapTable, stokes: str) -> int:
    """The column that was chosen, is named as the mask of these fields, or is the only one."""
    fields = "[TI]|INT|TEMP" if stokes == "T" else "P|POL"
    number = next(iter(table.chosen), None) or table.find(rf"({fields})_?MASK|MASK_?({fields})")
    masks = [number for number, name in table.columns.items() if "MASK" in name]
    maps = [number for number, name in table.columns.items() if not is_auxiliary(name)]
    if number := number or (len(masks) == 1 and masks[0]):
        return number
    if len(table.columns) == 1 or (len(maps) == 1 and not masks):
        return (maps or list(table.columns))[0]
    # Programs that know nothing of masks write them under the names of I, Q and U.
    if not masks and (number := named_columns(table).get("T") or named_columns(table).get("Q")):
        return number if stokes == "T" else named_columns(table).get("Q", number)
    names = list(table.columns.values())
    raise CmbnetError(f"{table.path} holds {', '.join(names)}: choose one, as in {table.path}:{names[len(names) // 2]}")


def apodize(mask: np.ndarray, width_deg: float) -> np.ndarray:
    """Weights that are 0 in the cut and rise to 1 at `width_deg` from it: the C² window of Grain et al. 2009."""
    weights = mask.astype(np.float32)
    if width_deg <= 0 or mask.all() or not mask.any():
        return weights
    from scipy.spatial import cKDTree

    nside, reach = nside_of(mask), 2 * np.sin(np.radians(width_deg) / 2)
    tree = cKDTree(pixel_vectors(nside, _rim(mask)), balanced_tree=False, compact_nodes=False)
    # Most of the sky is out of reach, which coarse pixels show cheaply. Their radius is under 1.1 / Nside.
    coarse = max(nside // 8, 1)
    close = np.isfinite(tree.query(pixel_vectors(coarse), distance_upper_bound=reach + 1.1 / coarse)[0])
    pixels = np.flatnonzero(mask & regrade(close, nside))
    distance = tree.query(pixel_vectors(nside, pixels), distance_upper_bound=reach)[0]
    weights[pixels] = np.sin(np.pi / 2 * np.minimum(distance / reach, 1)) ** 2
    return weights


def _rim(mask: np.ndarray) -> np.ndarray:
    """The cut pixels that share an edge with a kept one."""
    rim = []
    for face in range(12):
        pixels = padded_face(nside_of(mask), face, 1)
        kept = mask[pixels]
        touches = kept[:-2, 1:-1] | kept[2:, 1:-1] | kept[1:-1, :-2] | kept[1:-1, 2:]
        rim.append(pixels[1:-1, 1:-1][touches & ~kept[1:-1, 1:-1]])
    return np.concatenate(rim)


def close_pinholes(mask: np.ndarray) -> np.ndarray:
    """The mask with its stray cut pixels kept: those that have at most two cut pixels among their eight neighbours."""
    closed = mask.copy()
    for face in range(0 if mask.all() else 12):
        pixels = padded_face(nside_of(mask), face, 1)
        cut = (~mask[pixels]).view(np.uint8)
        rows = cut[:-2] + cut[1:-1] + cut[2:]
        closed[pixels[1:-1, 1:-1][rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:] <= 3]] = True
    return closed
