"""How much each pixel counts: a mask that may be apodized, and the depth, from hits or from the halves."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from cmbnet.errors import CmbnetError
from cmbnet.instrument.depth_maps import read_hits
from cmbnet.observations.frames import mask_in, rotated_mask
from cmbnet.sphere.arrays import is_healpix
from cmbnet.sphere.fits import MapTable, open_table
from cmbnet.sphere.masks import BUILT_IN, mask_values
from cmbnet.sphere.ordering import regrade
from cmbnet.sphere.transforms import nside_of
from cmbnet.tensors.footprint import NSIDE, smoothed

type Source = ArrayLike | str | Path

_LEAST_TAPER = 1e-3
_MOST_VARIANCE = 50.0  # over the typical one. Sky that is shallower adds nothing, and its noise rings
_EVEN = 0.1  # the rms of ln(variance) below which the halves show no uneven depth
_DEPTH_DEG = 4.0


def read_taper(source: Source, nside: int, frame: str) -> np.ndarray:
    """A mask as weights from 0 to 1, in the maps' `frame`. A coarser pixel is zero if any of it is."""
    sharp = mask_in(frame, source, nside, stokes="QU").astype(np.float32)  # which refuses all that is no mask
    if isinstance(source, str | Path) and str(source) == BUILT_IN:
        return sharp
    values, table = mask_values(source, "QU") if isinstance(source, str | Path) else (source, None)
    taper = np.nan_to_num(np.ma.filled(np.ma.asarray(values, np.float32), 0)).ravel().clip(0)
    taper /= taper.max()
    if not ((taper > _LEAST_TAPER) & (taper < 1 - _LEAST_TAPER)).any():
        return sharp
    return _in_frame(regrade(taper, nside) * regrade(taper > _LEAST_TAPER, nside), table, frame)


def variance_from_hits(source: Source, nside: int, frame: str) -> np.ndarray:
    """The noise's variance over the typical one, which is infinite where the sky is unobserved or far too shallow."""
    table = open_table(source) if isinstance(source, str | Path) else None
    if table:
        counts, observed = read_hits(table, fix="give its inverse as hits=")
        hits = counts[0] * observed
    else:
        hits = np.nan_to_num(np.ma.filled(np.ma.asarray(source, float), 0))
        if hits.ndim != 1 or not is_healpix(hits.size) or not hits.max() > 0:
            raise CmbnetError("hits must be one whole HEALPix map, above zero where the sky was observed")
    return _relative(_in_frame(regrade(hits.clip(0).astype(float), nside), table, frame))


def variance_from_noise(noise: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The same from (band, stokes, pixel) maps of noise, for bands that share their pattern of hits."""
    power = np.square(noise[..., kept], dtype=float).mean(axis=1)
    local = np.zeros(kept.size)
    local[kept] = np.log((power / (np.median(power, axis=1, keepdims=True) + 1e-30)).mean(axis=0) + 1e-30)
    share = regrade(kept.astype(float), NSIDE)
    log = smoothed(regrade(local, NSIDE) / share.clip(1e-9), share > 0, _DEPTH_DEG)
    if log[share > 0].std() < _EVEN:
        return np.ones(kept.size)
    return _relative(regrade(np.exp(-log), nside_of(kept)) * kept)


def _relative(hits: np.ndarray) -> np.ndarray:
    typical = np.average(hits, weights=hits)
    return np.divide(typical, hits, out=np.full(hits.size, np.inf), where=hits > typical / _MOST_VARIANCE)


def _in_frame(values: np.ndarray, table: MapTable | None, frame: str) -> np.ndarray:
    return rotated_mask(values, table.frame if table and table.frame_stated else frame, frame)
