"""Instrument noise: its settings, and Gaussian draws of it."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from cmbnet.instrument.bands import Band
from cmbnet.settings import Settings
from cmbnet.sphere.packed import PackedMap
from cmbnet.sphere.transforms import analysis, filter_alm, nside_of, synthesis, white_alm


class Noise(Settings):
    """Where noise comes from. `level` multiplies its amplitude; 0 is no noise."""

    kind: Literal["instrument", "white", "one_over_f", "folder", "variance", "hits"] = "white"
    level: NonNegativeFloat = 1.0
    ell_knee: NonNegativeFloat | None = None
    alpha: PositiveFloat | None = None
    """These replace every band's own."""
    band_knees: bool = False
    """For `variance` and `hits`: whether each band's own 1/f noise is added."""
    folder: str | None = None
    pattern: str = "*_{band}_*.fits*"
    unit: str | None = None
    """For `folder`: the files of each band's realisations, and their unit if the headers lack it."""
    depths: dict[str, tuple[PackedMap, ...]] = Field(default_factory=dict)
    """For `variance` and `hits`: by band, maps of the depth in µK arcmin, for T or for Q and U, at any Nside."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind == "folder" and not self.folder:
            raise ValueError("noise=folder needs noise.folder=DIR")
        if self.kind == "folder" and "{band}" not in self.pattern:
            raise ValueError("noise.pattern must hold {band}, which stands for each band's name")
        return self

    def knee(self, band: Band) -> float:
        """The ℓ below which this band's drawn noise is mostly 1/f; 0 if it is white."""
        if self.ell_knee is not None:
            return self.ell_knee
        return band.ell_knee if self.band_knees or self.kind in ("instrument", "one_over_f") else 0


def scan_pattern(nside: int) -> np.ndarray:
    """The relative rms, of mean square 1, left by scanning in great circles through the ecliptic poles as Planck did.

    Such circles cross a point in proportion to 1 / cos(ecliptic latitude). Precession of the spin axis spreads the
    pile-up at the poles over about 8°.
    """
    from cmbnet.sphere.resample import angles_in

    variance = np.hypot(np.sin(angles_in("E", nside)[0]), np.sin(np.radians(8)))
    return np.sqrt(variance / variance.mean()).astype(np.float32)


def unit_noise(
    nside: int, n_stokes: int, rng: np.random.Generator, *, ell_knee: float = 0, alpha: float = 1.5
) -> np.ndarray:
    """(stokes, pixel) noise with N_ℓ = Ω (1 + (ell_knee / ℓ)^alpha): its white part has unit variance per pixel."""
    noise = rng.standard_normal((n_stokes, 12 * nside**2), np.float32)
    if ell_knee:
        lmax = 3 * nside - 1
        excess = np.r_[0, (ell_knee / np.arange(1, lmax + 1)) ** alpha] * 4 * np.pi / noise.shape[-1]
        noise += synthesis(filter_alm(white_alm(lmax, rng, shape=(n_stokes,)), np.sqrt(excess)), nside)
    return noise


def smooth_noise(noise: np.ndarray, window: np.ndarray) -> np.ndarray:
    """What smoothing after observation makes of (stokes, pixel) noise.

    Analysis without iterations is what keeps a white spectrum flat up to the band limit.
    """
    return synthesis(filter_alm(analysis(noise, len(window) - 1), window), nside_of(noise))
