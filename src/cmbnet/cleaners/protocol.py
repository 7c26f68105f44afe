"""What the ILCs, the networks and users' own methods have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np

from cmbnet.observations import Observations


@dataclass(frozen=True, eq=False)
class Cleaned:
    """A cleaned sky: (field, pixel) RING maps in µK_CMB at the target beam, which are zero where not `kept`."""

    cmb: np.ndarray
    kept: np.ndarray
    sigma: np.ndarray | None = None
    """The 1σ error of each pixel, if the method gives one."""
    outside: np.ndarray | None = None
    """(pixel,): where the sky is unlike any in training, if the method can tell."""
    filled: np.ndarray | None = None
    """(pixel,): where T couldn't be cleaned, and is filled in from its surroundings."""


@dataclass(frozen=True, eq=False)
class Fitted:
    """A method's result on one set of maps, and its way to combine other maps of that sky alike."""

    cleaned: Cleaned
    apply: Callable[[Observations], Cleaned] | None = None
    """None if it has no weights to keep: other maps, such as half missions, are then cleaned afresh."""


@runtime_checkable
class Cleaner(Protocol):
    """A way to get the CMB out of band maps.

    One that reads the maps only through their `alm` and `beams` may set `harmonic = True`. The calibration is then
    in those beams instead of in the maps, and the multipoles end where the target beam has faded. One that has no
    response to some spectra names them in `deproject`, so that the level of Q and U has none either.
    """

    @property
    def name(self) -> str:
        """What tables and headers call it."""

    def fit(self, observations: Observations) -> Fitted:
        """Clean the maps, which are checked and calibrated. Their zero levels are arbitrary."""
