"""Band maps that have passed every check."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Instrument
from cmbnet.observations.coarser import fades
from cmbnet.sphere.holes import fill_cut
from cmbnet.sphere.levels import stokes_levels
from cmbnet.sphere.transforms import analysis, nside_of, refine_alm

_FADED_BEAM, _LEAST_LMAX = 1e-3, 191  # the calibration needs some small scales
_ALIASED_NSIDES = 2.25  # below this multiple of Nside, quadrature is exact enough where the beam has faded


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
        if self._aliased and not self.kept.all():
            return analysis(self.filled, self.lmax)  # `alm` may need the same fill
        return self._each_band(lambda _, filled: analysis(filled, self.lmax))

    @cached_property
    def alm(self) -> np.ndarray:
        """The same with less aliasing, which matters above ℓ = 2 Nside."""
        if not self._aliased:
            return self.rough_alm
        if not self.kept.all():
            return refine_alm(self.rough_alm, self.filled)
        return self._each_band(lambda band, filled: refine_alm(self.rough_alm[band], filled))

    def windowed_alm(self, window: np.ndarray) -> np.ndarray:
        """Like `rough_alm`, of the maps times a smooth (pixel,) window."""
        return self._each_band(lambda _, filled: analysis(filled * window, self.lmax))

    @property
    def _aliased(self) -> bool:
        return self.lmax > _ALIASED_NSIDES * self.nside or abs(self.target_beam[-1]) > 2 * _FADED_BEAM

    def _each_band(self, transform: Callable[[int, np.ndarray], np.ndarray]) -> np.ndarray:
        """A transform of `filled`, of which only one band is held at a time."""
        alm = np.empty((*self.maps.shape[:2], (self.lmax + 1) * (self.lmax + 2) // 2), np.complex64)
        for band, (maps, levels) in enumerate(zip(self.maps, self.levels, strict=True)):
            alm[band] = transform(band, fill_cut(maps - levels[:, None], self.kept))
        return alm

    def band_limited(self) -> Self:
        """The same maps, to be transformed only as far as the target beam lets anything through."""
        stop = band_limit(self.target_beam) + 1
        return replace(self, beams=self.beams[:, :stop], target_beam=self.target_beam[:stop])

    def with_beams(self, beams: np.ndarray, uncertainty: float) -> Self:
        """The same maps and transforms, now known to have these beams."""
        other = replace(self, beams=beams, uncertainty=uncertainty)
        vars(other).update(vars(self) | vars(other))
        return other

    def within(self, mask: np.ndarray) -> Self:
        """The same maps with no more sky kept than the boolean `mask` keeps."""
        kept = self.kept & mask
        if not kept.any():
            raise CmbnetError("no pixel with data in every band lies in the sky that is kept: check the maps and masks")
        return self if np.array_equal(kept, self.kept) else replace(self, kept=kept)


def band_limit(target_beam: np.ndarray) -> int:
    """The last multipole of which a map with this beam holds anything that matters."""
    return max(int(np.flatnonzero(np.abs(target_beam) >= _FADED_BEAM)[-1]), min(_LEAST_LMAX, target_beam.size - 1))


@dataclass(frozen=True, eq=False)
class Observations(BandMaps):
    """An instrument's band maps, from files or arrays."""

    instrument: Instrument
    """With only the bands that the maps are."""
    fields: str
    """What is to be recovered: T, Q, U or QU. The maps hold both Q and U even if only one of them is."""
    pixel_window: bool
    band_nsides: tuple[int, ...] = field(default=(), kw_only=True)
    """What each band was read at, if some were coarser than the maps now are."""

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
        return white_noise(self.instrument, self.lmax, 2 * (self.maps.shape[1] - 1), self.band_nsides)


def white_noise(instrument: Instrument, lmax: int, spin: int, band_nsides: Sequence[int]) -> np.ndarray:
    """(band, ℓ): the stated noise in µK², without its 1/f part."""
    depths = np.radians(instrument.depths_uk_arcmin(spin=spin) / 60)
    rms = depths[:, None] * instrument.noise_windows(lmax, spin=spin)
    return (rms * fades(band_nsides, lmax) if band_nsides else rms) ** 2
