"""Instrument noise."""

from typing import Literal

from pydantic import NonNegativeFloat

from cmbnet.settings import Settings


class Noise(Settings):
    """Where noise comes from. `level` multiplies its amplitude; 0 is no noise."""

    kind: Literal["white"] = "white"
    level: NonNegativeFloat = 1.0
