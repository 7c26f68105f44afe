"""How much each pixel counts: a mask that may be apodized, and a map of hits."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from cmbnet.errors import CmbnetError
from cmbnet.instrument.depth_maps import read_hits
from cmbnet.observations.frames import mask_in, rotated_mask
from cmbnet.spectra.weights import relative_variance
from cmbnet.sphere.arrays import is_healpix
from cmbnet.sphere.fits import MapTable, open_table
from cmbnet.sphere.masks import BUILT_IN, mask_values
from cmbnet.sphere.ordering import regrade

type Source = ArrayLike | str | Path

_LEAST_TAPER = 1e-3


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
    """The `relative_variance` of a map of hits, in the maps' `frame`."""
    table = open_table(source) if isinstance(source, str | Path) else None
    if table:
        counts, observed = read_hits(table, fix="give its inverse as hits=")
        hits = counts[0] * observed
    else:
        hits = np.nan_to_num(np.ma.filled(np.ma.asarray(source, float), 0))
        if hits.ndim != 1 or not is_healpix(hits.size) or not hits.max() > 0:
            raise CmbnetError("hits must be one whole HEALPix map, above zero where the sky was observed")
    return relative_variance(_in_frame(regrade(hits.clip(0).astype(float), nside), table, frame))


def _in_frame(values: np.ndarray, table: MapTable | None, frame: str) -> np.ndarray:
    return rotated_mask(values, table.frame if table and table.frame_stated else frame, frame)
