"""Band maps that have passed every check."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Instrument
from cmbnet.sphere.holes import fill_cut
from cmbnet.sphere.levels import stokes_levels
from cmbnet.sphere.transforms import analysis, nside_of, refine_alm


@dataclass(frozen=True, eq=False)
class BandMaps:
    """Maps of one sky in several bands, with their beams: all that an ILC needs.

    The transforms that calibration and cleaning share are made on first use, and kept.
    """

    maps: np.ndarray
    """(band, stokes, pixel): float32 in µK_CMB, RING order and the `frame`; NaN where there are no data."""
    kept: np.ndarray
    """(pixel,): where the sky is to be cleaned. Every band has data there."""
    beams: np.ndarray
    """(band, ℓ) from ℓ = 0 to the band limit."""
    target_beam: np.ndarray
    """(ℓ,): the beam that the cleaned map is to have."""
    dipoles: np.ndarray | None = field(default=None, kw_only=True)
    """(band, 3) in µK: the dipole of the observer's motion, if the maps held it and it has been taken out."""
    uncertainty: float = field(default=0.0, kw_only=True)
    """The fractional error that calibration has left in a typical band, which weights mustn't exploit."""
    frame: str = field(default="G", kw_only=True)
    """G (Galactic), unless the maps were left in their own: C (equatorial) or E (ecliptic)."""

    @property
    def nside(self) -> int:
        return nside_of(self.maps)

    @property
    def lmax(self) -> int:
        return self.target_beam.size - 1

    @property
    def names(self) -> tuple[str, ...]:
        """What messages call the bands."""
        return tuple(f"number {number}" for number in range(1, len(self.maps) + 1))

    @property
    def ghz(self) -> np.ndarray | None:
        """The bands' frequencies, if they are known."""
        return None

    @property
    def noise_cl(self) -> np.ndarray | None:
        """(band, ℓ): the nominal white noise in µK², if it is known."""
        return None

    @cached_property
    def levels(self) -> np.ndarray:
        """(band, stokes): each map's zero level."""
        return stokes_levels(self.maps, self.kept, polarized=self.maps.shape[1] == 2)

    @cached_property
    def filled(self) -> np.ndarray:
        """The maps less their `levels`, with the cut filled smoothly so that filters don't ring at its edge."""
        return fill_cut(self.maps - self.levels[..., None], self.kept)

    @cached_property
    def rough_alm(self) -> np.ndarray:
        """(band, stokes, alm) of `filled`, by quadrature alone."""
        return analysis(self.filled, self.lmax)

    @cached_property
    def alm(self) -> np.ndarray:
        """The same with less aliasing, which matters above ℓ = 2 Nside."""
        return refine_alm(self.rough_alm, self.filled)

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
        frame: str = "G",
    ) -> Self:
        """Maps that are known to be in order, such as cmbnet's own simulations. Others go through `observe`."""
        lmax, spin = 3 * nside_of(maps) - 1, 2 * (maps.shape[1] - 1)
        beams, target = instrument.beams(lmax, spin=spin), instrument.target_beam(lmax, spin=spin)
        return cls(maps, kept, beams, target, instrument, fields or ("QU" if spin else "T"), pixel_window, frame=frame)

    @property
    def names(self) -> tuple[str, ...]:
        return self.instrument.names

    @property
    def ghz(self) -> np.ndarray:
        return np.array([band.ghz for band in self.instrument.bands])

    @property
    def noise_cl(self) -> np.ndarray:
        spin = 2 * (self.maps.shape[1] - 1)
        depths = np.radians(self.instrument.depths_uk_arcmin(spin=spin) / 60)
        return (depths[:, None] * self.instrument.noise_windows(self.lmax, spin=spin)) ** 2
