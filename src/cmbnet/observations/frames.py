"""Working in the maps' own frame, which spares a patch the rotation to Galactic coordinates."""

from dataclasses import replace
from pathlib import Path

import ducc0
import numpy as np
from numpy.typing import ArrayLike

from cmbnet.errors import CmbnetError
from cmbnet.sphere.arrays import as_mask
from cmbnet.sphere.fits import MapFile
from cmbnet.sphere.masks import BUILT_IN, mask_in_file, read_mask
from cmbnet.sphere.ordering import pixel_vectors
from cmbnet.sphere.resample import resample_mask
from cmbnet.sphere.transforms import nside_of


def is_native(frame: str) -> bool:
    """The meaning of the option `frame`."""
    if frame not in ("galactic", "native"):
        raise CmbnetError(f"frame={frame}: choose galactic or native; the maps' own frame is stated with input_frame=")
    return frame == "native"


def rotation(source: str, target: str) -> np.ndarray:
    """(3, 3): what takes a vector in one of the frames G, C and E to another."""
    if source == target:
        return np.eye(3)
    from healpy import Rotator

    return np.asarray(Rotator(coord=[source, target]).mat)


def unrotated(file: MapFile) -> MapFile:
    """The file, to be read in its own frame."""
    return replace(file, table=replace(file.table, frame="G"))


def rotated_mask(mask: np.ndarray, source: str, target: str) -> np.ndarray:
    """A boolean map in another frame: each pixel is as the one in which its centre lies."""
    if source == target:
        return mask
    nside = nside_of(mask)
    base, matrix = ducc0.healpix.Healpix_Base(nside, "RING"), rotation(target, source)
    blocks = np.array_split(np.arange(mask.size), 12)
    return np.concatenate([mask[base.vec2pix(pixel_vectors(nside, pixels) @ matrix.T)] for pixels in blocks])


def mask_in(frame: str, source: str | Path | ArrayLike, nside: int, *, stokes: str = "T") -> np.ndarray:
    """`read_mask` for maps in this frame. An array, or a file that states no frame, is in theirs."""
    if frame == "G" or not isinstance(source, str | Path):
        return read_mask(source, nside, stokes=stokes)
    if str(source) == BUILT_IN:
        return rotated_mask(read_mask(source, nside), "G", frame)
    own, table = mask_in_file(source, stokes)
    mask = resample_mask(own, nside)
    return as_mask(rotated_mask(mask, table.frame if table.frame_stated else frame, frame), name=str(table.path))
