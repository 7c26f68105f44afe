"""Masks: boolean RING maps in which True is kept."""

import re
from pathlib import Path

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.sphere.fits_table import MapTable, open_table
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


def split_column(source: str | Path) -> tuple[Path, str | None]:
    """The file and the column of "FILE" or "FILE:COLUMN"."""
    name, _, column = str(source).rpartition(":")
    if name and column.isidentifier() and not Path(source).expanduser().exists():
        return Path(name).expanduser(), column.upper()
    return Path(source).expanduser(), None


def read_mask(source: str | Path, nside: int | None = None, *, stokes: str = "T") -> np.ndarray:
    """The built-in "galactic" mask, or that in "FILE" or "FILE:COLUMN", at any Nside (by default the file's).

    Values above one half are kept. A coarser pixel is kept only if all of it is.
    """
    if str(source) == BUILT_IN:
        if nside is None:
            raise CmbnetError("the built-in mask has no resolution of its own: give an Nside")
        return galactic_mask(nside)
    path, column = split_column(source)
    table = open_table(path)
    values = np.nan_to_num(table.read([_mask_column(table, column, stokes)])[0], copy=False)
    if values.max() == 255:
        values /= 255
    if values.min() < -0.1 or values.max() > 1.1:
        raise CmbnetError(f"{path} has values from {values.min():.3g} to {values.max():.3g}: a mask's are 0 to 1")
    mask = resample_mask(values > 0.5, nside or table.nside, frame=table.frame)
    if not mask.any():
        raise CmbnetError(
            f"{path} is an empty mask at Nside {nside_of(mask)}: give one that is 1 where the sky is kept"
        )
    return mask


def _mask_column(table: MapTable, column: str | None, stokes: str) -> int:
    if column:
        number = table.find(re.escape(column))
    elif table.find(r"GAL\d+") and len(table.columns) > 1:
        number = None
    else:
        number = (stokes != "T" and table.find("PMASK")) or table.find("TMASK") or next(iter(table.columns))
    if number is None:
        names = list(table.columns.values())
        raise CmbnetError(
            f"{table.path} holds {', '.join(names)}: choose one, as in {table.path}:{names[len(names) // 2]}"
        )
    return number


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


def usable_pixels(maps: np.ndarray) -> np.ndarray:
    """Where none of the maps is NaN, infinite or UNSEEN."""
    usable = np.ones(maps.shape[-1], bool)
    for single in maps.reshape(-1, usable.size):
        usable &= np.abs(single) < 1e20
    return usable
