"""Band maps that have passed every check."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Instrument
from cmbnet.sphere.transforms import nside_of


@dataclass(frozen=True, eq=False)
class BandMaps:
    """Maps of one sky in several bands, with their beams: all that an ILC needs."""

    maps: np.ndarray
    """(band, stokes, pixel): float32 in µK_CMB, RING order and Galactic coordinates; NaN where there are no data."""
    kept: np.ndarray
    """(pixel,): where the sky is to be cleaned. Every band has data there."""
    beams: np.ndarray
    """(band, ℓ) from ℓ = 0."""
    target_beam: np.ndarray
    """(ℓ,): the beam that the cleaned map is to have."""

    @property
    def nside(self) -> int:
        return nside_of(self.maps)

    def within(self, mask: np.ndarray) -> Self:
        """The same maps with no more sky kept than the boolean `mask` keeps."""
        kept = self.kept & mask
        if not kept.any():
            raise CmbnetError("no pixel with data in every band lies in the sky that is kept: check the maps and masks")
        return self if np.array_equal(kept, self.kept) else replace(self, kept=kept)


@dataclass(frozen=True, eq=False)
class Observations(BandMaps):
    """An instrument's band maps, from files or arrays."""

    instrument: Instrument
    """With only the bands that the maps are."""
    fields: str
    """What is to be recovered: T, Q, U or QU. The maps hold both Q and U even if only one of them is."""
    pixel_window: bool

    @classmethod
    def of(
        cls,
        maps: np.ndarray,
        instrument: Instrument,
        kept: np.ndarray,
        *,
        fields: str | None = None,
        pixel_window: bool = False,
    ) -> Self:
        """Maps that are known to be in order, such as cmbnet's own simulations. Others go through `observe`."""
        lmax, spin = 3 * nside_of(maps) - 1, 2 * (maps.shape[1] - 1)
        beams, target = instrument.beams(lmax, spin=spin), instrument.target_beam(lmax, spin=spin)
        return cls(maps, kept, beams, target, instrument, fields or ("QU" if spin else "T"), pixel_window)
