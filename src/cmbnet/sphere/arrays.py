"""Arrays of maps and masks as people hold them, made into the one form that cmbnet computes with."""

import numpy as np
from numpy.typing import ArrayLike

from cmbnet.errors import CmbnetError
from cmbnet.sphere.ordering import regrade
from cmbnet.sphere.transforms import nside_of

_HUGE = 1e20  # UNSEEN stays beyond this after any conversion of units
_CHANCE_ZEROS = 4
_SAMPLES, _FILLER_SHARE, _MANY_ALIKE = 4000, 0.02, 20  # how a filler other than zero is found


def is_healpix(size: int) -> bool:
    """Whether this is the number of pixels of a whole sky whose Nside is a power of two."""
    return size >= 12 and size % 12 == 0 and (size // 12).bit_count() == 1 and (size // 12).bit_length() % 2 == 1


def as_maps(values: ArrayLike, *, name: str = "the maps") -> np.ndarray:
    """(..., pixel) in float32, with NaN where a pixel is masked, UNSEEN or infinite. The input is never changed."""
    if isinstance(values, list | tuple) and values and np.ndim(values[0]):
        parts = [as_maps(part, name=name) for part in values]  # one by one, since stacking would drop their masks
        if len({part.shape for part in parts}) > 1:
            raise CmbnetError(f"{name} differ in shape: bring them to one Nside")
        return np.stack(parts)
    array = np.ma.asarray(values)
    if array.dtype.kind not in "fiu" or not array.ndim or not is_healpix(array.shape[-1]):
        raise CmbnetError(
            f"{name}, of shape {array.shape} and type {array.dtype}, aren't HEALPix maps: "
            "the last axis must hold the 12 Nside² numbers of a whole sky"
        )
    with np.errstate(over="ignore"):
        maps = np.asarray(np.ma.filled(array.astype(np.float32, copy=False), np.nan), np.float32, order="C")
    if maps.size and not -_HUGE < maps.min() <= maps.max() < _HUGE:
        maps = np.where(np.abs(maps) < _HUGE, maps, np.float32(np.nan))
    return maps


def with_data(maps: np.ndarray) -> np.ndarray:
    """(pixel,): where none of the (..., pixel) maps is NaN, infinite, UNSEEN, or a filler for want of data.

    Many programs write zero outside a patch or a mask, which becomes another constant if a monopole is then removed.
    Measured pixels share a value only in a map that was rounded, where the next level is about as common.
    A map that is constant has no such gaps.
    """
    valid = np.ones(maps.shape[-1], bool)
    for single in maps.reshape(-1, valid.size):
        finite = np.abs(single) < _HUGE
        valid &= finite
        sample = single[:: max(single.size // _SAMPLES, 1) | 1]
        values, counts = np.unique(sample[np.abs(sample) < _HUGE], return_counts=True)
        common = values[counts > max(_FILLER_SHARE * sample.size, _MANY_ALIKE)]
        for filler in {0.0, *(common if len(common) == 1 else ())}:
            same = single == filler
            if _CHANCE_ZEROS < (count := np.count_nonzero(same)) < np.count_nonzero(finite):
                distance = np.abs(single - filler)
                nearest = np.min(distance, where=distance > 0, initial=np.inf)
                if count > _CHANCE_ZEROS * np.count_nonzero(distance == nearest):
                    valid &= ~same
    return valid


def as_mask(mask: ArrayLike, nside: int | None = None, *, name: str = "the mask") -> np.ndarray:
    """A boolean RING map from booleans or numbers at any Nside. Values above one half are kept.

    A coarser pixel is kept only if all of it is.
    """
    array = np.ma.asarray(mask)
    array = array[0] if array.ndim == 2 and len(array) == 1 else array
    if array.dtype.kind not in "bfiu" or array.ndim != 1 or not is_healpix(array.size):
        raise CmbnetError(f"{name} has shape {array.shape} and type {array.dtype}: give one whole HEALPix map")
    kept = np.asarray(array.filled(0))
    if kept.dtype != bool:
        values = np.nan_to_num(as_maps(kept))
        values /= 255 if values.max() == 255 else 1
        if values.min() < -0.1 or values.max() > 1.1:
            raise CmbnetError(f"{name} has values from {values.min():.3g} to {values.max():.3g}: a mask's are 0 to 1")
        kept = values > 0.5
    kept = regrade(kept, nside or nside_of(kept))
    if not kept.any():
        raise CmbnetError(
            f"{name} is an empty mask at Nside {nside_of(kept)}: give one that is 1 where the sky is kept"
        )
    return kept
