"""Self-calibration: the bands' relative gains and beams, measured on the CMB that they share."""

from cmbnet.calibration.measurement import measure
from cmbnet.calibration.result import Calibration

__all__ = ["Calibration", "measure"]
