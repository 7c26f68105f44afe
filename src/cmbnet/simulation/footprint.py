"""The observed part of the sky, from a mask, apodized weights or a hit map."""

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.instrument.depth_maps import HIT_COLUMN
from cmbnet.sphere.arrays import as_mask
from cmbnet.sphere.fits import open_table
from cmbnet.sphere.masks import BUILT_IN, read_mask
from cmbnet.sphere.resample import resample_mask


def read_footprint(source: str, nside: int, *, stokes: str = "T") -> np.ndarray:
    """The Galactic pixels where "FILE" or "FILE:COLUMN" is above zero. Unlike a mask's, its low values are data too."""
    if source == BUILT_IN:
        return read_mask(source, nside)
    table = open_table(source)
    column = next(iter(table.chosen), None) or table.find(HIT_COLUMN)
    if column is None and len(table.columns) > 1:
        return read_mask(source, nside, stokes=stokes)
    values = np.nan_to_num(table.read([column or next(iter(table.columns))])[0])
    if values.min() < -0.1 * values.max():
        raise CmbnetError(
            f"region={source} has values from {values.min():.3g} to {values.max():.3g}: "
            "give a mask, weights or a hit map, which is zero where the sky is not observed"
        )
    # Weights that were smoothed in harmonic space ring around zero outside the patch.
    seen = values > max(-2 * values.min(), 0)
    return as_mask(resample_mask(seen, nside, frame=table.frame), name=f"region={source}")
