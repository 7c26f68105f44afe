"""The one way in: files and arrays become the same checked value before any method sees them."""

from cmbnet.observations.entry import OpenedMaps, observe, read_observations
from cmbnet.observations.maps import BandMaps, Observations

__all__ = ["BandMaps", "Observations", "OpenedMaps", "observe", "read_observations"]
