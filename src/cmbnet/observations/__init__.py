"""The one way in: files and arrays become the same checked value before any method sees them."""

from cmbnet.observations.entry import observe
from cmbnet.observations.maps import BandMaps, Observations
from cmbnet.observations.reading import read_observations

__all__ = ["BandMaps", "Observations", "observe", "read_observations"]
