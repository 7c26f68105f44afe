"""To be deleted: import from cmbnet.instrument.bandpass."""

from cmbnet.instrument.bandpass import Passband as Response
from cmbnet.instrument.bandpass import passband as response

__all__ = ["Response", "response"]
