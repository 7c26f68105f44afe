"""An instrument's bands and beams."""

from typing import Annotated, Self

import numpy as np
from pydantic import Discriminator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, Tag, model_validator

from cmbnet.errors import CmbnetError
from cmbnet.settings import Settings
from cmbnet.sphere.beams import gaussian_beam
from cmbnet.units import cmb_per_rj, mjy_sr_per_k_cmb, mjy_sr_per_k_rj

NO_CMB_GHZ = 1e4  # the CMB has long vanished here, and beyond it the conversion overflows


class BeamSeries(Settings):
    """A beam as the FWHM of the Gaussian that has its B_ℓ: a Chebyshev series from ℓ = 0 to `lmax`, then constant."""

    lmax: PositiveInt
    fwhm_arcmin: tuple[float, ...] = Field(min_length=1)

    def window(self, lmax: int) -> np.ndarray:
        series = np.polynomial.Chebyshev(self.fwhm_arcmin, domain=(0, self.lmax))
        return gaussian_beam(1, lmax) ** series(np.minimum(np.arange(lmax + 1), self.lmax)) ** 2


Beam = Annotated[
    Annotated[tuple[float, ...], Tag("table")] | Annotated[BeamSeries, Tag("series")],
    Discriminator(lambda beam: "series" if isinstance(beam, dict | BeamSeries) else "table"),
]


class Band(Settings):
    """One frequency channel. Tables are held by value, so a checkpoint needs no file."""

    name: str
    ghz: PositiveFloat
    fwhm_arcmin: NonNegativeFloat
    depth_uk_arcmin: PositiveFloat
    pol_depth_uk_arcmin: PositiveFloat | None = None
    """The depth in Q and in U; None for a band that doesn't measure polarization."""
    ell_knee: NonNegativeFloat = 0
    alpha: PositiveFloat = 1.5
    """1/f noise has N_ℓ ∝ 1 + (ell_knee / ℓ)^alpha."""
    beam: Beam | None = Field(None, repr=False)
    """A measured B_ℓ from ℓ = 0, used instead of the Gaussian."""
    pol_beam: Beam | None = Field(None, repr=False, exclude_if=lambda beam: beam is None)
    """The same for Q and U, if it differs. It is stored only then, since stores are named after their settings."""
    bandpass: tuple[tuple[PositiveFloat, NonNegativeFloat], ...] | None = Field(None, repr=False)
    """(GHz, transmission of intensity) samples, used instead of `ghz` alone."""
    co_uk_per_k_km_s: tuple[NonNegativeFloat, ...] | None = Field(None, repr=False, exclude_if=lambda co: co is None)
    """The measured responses to CO's lines from J = 1–0 up, for a bandpass that is too coarse to give them."""
    mjy_sr_per_k: PositiveFloat | None = None
    """The archive's conversion for maps in MJy/sr."""

    @model_validator(mode="after")
    def _check_bandpass(self) -> Self:
        if self.bandpass is not None:
            lit = [ghz for ghz, transmission in self.bandpass if transmission > 0]
            if not lit or not min(lit) <= self.ghz <= max(lit):
                raise ValueError(f"the bandpass transmits nothing around {self.ghz:g} GHz: give its frequencies in GHz")
        return self

    def optical_beam(self, lmax: int, *, spin: int = 0) -> np.ndarray:
        """B_ℓ from ℓ = 0: the measured one, or else the Gaussian."""
        if (table := (spin and self.pol_beam) or self.beam) is None:
            return gaussian_beam(self.fwhm_arcmin, lmax, spin=spin)
        if isinstance(table, BeamSeries):
            return table.window(lmax)
        return np.interp(np.arange(lmax + 1), np.arange(len(table)), table, right=0)

    def weights_per_ghz(self) -> tuple[np.ndarray, np.ndarray]:
        """The bandpass's frequencies, and the µK_CMB that the band reads per µK_RJ and GHz at each.

        Intensity is ν² T_RJ, and the band is calibrated on the CMB's spectrum (Planck 2013 IX, section 3.2).
        """
        ghz, transmission = np.array(sorted(self.bandpass or (), key=lambda sample: sample[0])).reshape(-1, 2).T
        power = transmission * ghz**2
        calibration = np.trapezoid(power / cmb_per_rj(np.minimum(ghz, NO_CMB_GHZ)), ghz)
        if not calibration > 0:
            raise CmbnetError(f"band {self.name}'s bandpass has no width: give two or more frequencies, or none")
        return ghz, power / calibration

    def cmb_per_rj(self) -> float:
        """K_CMB per K_RJ, where a map in K_RJ holds the mean of T_RJ over the power in the band, as PySM's do."""
        if self.bandpass is None:
            return float(cmb_per_rj(self.ghz))
        ghz, weights = self.weights_per_ghz()
        return float(np.trapezoid(weights, ghz))

    def intensity_per_k(self) -> float:
        """MJy/sr per K_CMB: the archive's, or else the band's for a source with νI_ν constant."""
        if self.mjy_sr_per_k or self.bandpass is None:
            return self.mjy_sr_per_k or float(mjy_sr_per_k_cmb(self.ghz))
        ghz, weights = self.weights_per_ghz()
        return float(1 / np.trapezoid(weights * self.ghz / ghz / mjy_sr_per_k_rj(ghz), ghz))


class Instrument(Settings):
    """Bands in the order in which their maps are given, and the Gaussian beam of the cleaned map."""

    name: str
    bands: tuple[Band, ...] = Field(min_length=1)
    target_fwhm_arcmin: NonNegativeFloat
    default_bands: tuple[str, ...] | None = None
    """The bands that are used unless others are asked for; None for all."""
    smoothed_fwhm_arcmin: PositiveFloat | None = None
    """The Gaussian beam that the maps were brought to after observation, noise included."""

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if len(set(self.names)) < len(self.names):
            raise ValueError("two bands have the same name")
        if unknown := set(self.default_bands or ()) - set(self.names):
            raise ValueError(f"default_bands names {sorted(unknown)}, which are not among the bands")
        return self

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(band.name for band in self.bands)

    def select(self, names: tuple[str, ...] | None = None) -> Self:
        """The instrument with only the named bands, or its default ones, in the instrument's order."""
        names = names or self.default_bands or self.names
        names = tuple(name.lstrip("0") if name.lstrip("0") in self.names else name for name in map(str, names))  # 030
        if unknown := [name for name in names if name not in self.names]:
            raise CmbnetError(f"{self.name} has no band {unknown[0]}: choose from {', '.join(self.names)}")
        return self.replace(bands=tuple(band for band in self.bands if band.name in names), default_bands=None)

    def without_beams(self) -> Self:
        """The same frequencies, seen with perfect resolution."""
        bands = tuple(band.replace(fwhm_arcmin=0, beam=None, pol_beam=None) for band in self.bands)
        return self.replace(bands=bands, target_fwhm_arcmin=0, smoothed_fwhm_arcmin=None)

    def target_beam(self, lmax: int, *, spin: int = 0) -> np.ndarray:
        return gaussian_beam(self.target_fwhm_arcmin, lmax, spin=spin)

    def beams(self, lmax: int, *, spin: int = 0) -> np.ndarray:
        """(band, ℓ): the beam of the sky signal in each map."""
        if self.smoothed_fwhm_arcmin:
            return np.tile(gaussian_beam(self.smoothed_fwhm_arcmin, lmax, spin=spin), (len(self.bands), 1))
        return self._optical_beams(lmax, spin)

    def noise_windows(self, lmax: int, *, spin: int = 0) -> np.ndarray:
        """(band, ℓ): what smoothing after observation did to the noise; ones if there was none."""
        if not self.smoothed_fwhm_arcmin:
            return np.ones((len(self.bands), lmax + 1))
        optical = self._optical_beams(lmax, spin)
        return np.divide(self.beams(lmax, spin=spin), optical, out=np.zeros_like(optical), where=optical > 0)

    def depths_uk_arcmin(self, *, spin: int = 0) -> np.ndarray:
        """(band,): the white noise level in T, or in each of Q and U."""
        if spin and (blind := [band.name for band in self.bands if band.pol_depth_uk_arcmin is None]):
            raise CmbnetError(f"{self.name} band {blind[0]} has no pol_depth_uk_arcmin, so it can't be used for Q or U")
        return np.array([band.pol_depth_uk_arcmin if spin else band.depth_uk_arcmin for band in self.bands])

    def _optical_beams(self, lmax: int, spin: int) -> np.ndarray:
        return np.stack([band.optical_beam(lmax, spin=spin) for band in self.bands])
