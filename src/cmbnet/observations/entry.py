"""From whatever holds a user's maps to `Observations`."""

from typing import Any

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Instrument
from cmbnet.observations.maps import Observations
from cmbnet.sphere.arrays import as_maps, as_mask, with_data


def observe(
    maps: Any, instrument: Instrument, *, mask: Any = None, nside: int | None = None, fields: str | None = None
) -> Observations:
    """Check (band, pixel) or (band, stokes, pixel) maps against the instrument's bands."""
    instrument, values = instrument.select(), as_maps(maps)
    values = values[:, None] if values.ndim == 2 else values
    if len(values) != len(instrument.bands) or (nside and values.shape[-1] != 12 * nside**2):
        raise CmbnetError(f"maps of shape {values.shape} aren't HEALPix maps of the bands {instrument.names}")
    observations = Observations.of(values, instrument, with_data(values), fields=fields)
    return observations if mask is None else observations.within(as_mask(mask, observations.nside))
