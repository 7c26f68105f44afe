"""Instrument noise: its settings, and Gaussian draws of it."""

import math
from functools import lru_cache
from typing import Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from cmbnet.instrument.bands import Band
from cmbnet.settings import Settings
from cmbnet.sphere.ordering import pixel_vectors
from cmbnet.sphere.packed import PackedMap
from cmbnet.sphere.transforms import analysis, filter_alm, nside_of, synthesis, white_alm

_ECLIPTIC_POLE = (-0.0965, 0.8623, 0.4972)  # in Galactic coordinates
_PRECESSION_DEG = 8
_EVEN_SHARE = 0.15  # of random scans
_STRIPES = 48  # the most cycles of depth around a random scan's axis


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
    return _relative_rms(_pile_up(np.array(_ECLIPTIC_POLE, np.float32) @ _directions(nside), _PRECESSION_DEG))


def random_scan_pattern(nside: int, rng: np.random.Generator) -> np.ndarray:
    """A relative rms of mean square 1, from even to more uneven than Planck's. It is one pattern at any Nside.

    Half of the scans turn about the ecliptic's axis, and the rest about any. Some of their circles were repeated more
    than others, which leaves stripes from pole to pole.
    """
    if rng.random() < _EVEN_SHARE:
        return np.ones(12 * nside**2, np.float32)
    axes = rng.standard_normal((3, 3))
    if rng.random() < 0.5:
        axes[:, 0] = _ECLIPTIC_POLE
    along, x, y = np.linalg.qr(axes)[0].T.astype(np.float32) @ _directions(nside)
    strength, precession_deg = rng.uniform(0.2, 1.3), rng.uniform(3, 25)
    cycles = rng.standard_normal(2 * _STRIPES).view(complex) / np.arange(1, _STRIPES + 1) ** rng.uniform(0.5, 1.5)
    stripes = np.fft.irfft(np.r_[0, cycles], 4096)
    stripes = np.exp(rng.uniform(0, 0.3) * stripes / stripes.std(), dtype=np.float32)
    circle = (np.arctan2(y, x) * (stripes.size / (2 * np.pi)) + stripes.size).astype(np.int32)
    return _relative_rms((_pile_up(along, precession_deg) * stripes.take(circle, mode="wrap")) ** strength)


@lru_cache(maxsize=1)
def _directions(nside: int) -> np.ndarray:
    """(3, pixel)"""
    return np.ascontiguousarray(pixel_vectors(nside).T, np.float32)


def _pile_up(along_axis: np.ndarray, precession_deg: float) -> np.ndarray:
    """The variance, up to a factor, at each cosine of the angle from the scan's axis."""
    return np.sqrt(1 + math.sin(math.radians(precession_deg)) ** 2 - along_axis**2)


def _relative_rms(variance: np.ndarray) -> np.ndarray:
    return np.sqrt(variance / float(variance.mean(dtype=float)))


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
