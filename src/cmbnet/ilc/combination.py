"""An ILC's weights, fitted to one set of maps."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from cmbnet.ilc.constraints import constrained_channels, mixed
from cmbnet.ilc.harmonic import covariance, harmonic_weights, pixel_weights, subtract
from cmbnet.ilc.needlet import Needlet, fit_needlets, weight_bytes
from cmbnet.ilc.settings import NeedletSettings
from cmbnet.observations import BandMaps
from cmbnet.resources import require_memory
from cmbnet.sphere.beams import gaussian_beam
from cmbnet.sphere.levels import zero_levels
from cmbnet.sphere.ordering import central_pixels
from cmbnet.sphere.transforms import ALIASED_STEP, analysis, filter_alm, synthesis, truncate_alm
from cmbnet.units import pixel_arcmin

_LEVEL_NSIDE = 32
_FINE_NSIDE, _UNDERSAMPLED_BEAM, _MOST_UNLIKE = 512, 0.85, 4
_MAPS_PER_BAND, _OTHER_MAPS = 7, 10  # float32 maps of each Stokes parameter at the peak, besides the input


class Parts(NamedTuple):
    """The harmonic coefficients that a `Combination` goes through."""

    free: np.ndarray
    start: np.ndarray
    """The base less the free channels times the weights that are the same all over the sky."""
    combined: np.ndarray


@dataclass(frozen=True, eq=False)
class Combination:
    """A linear map from the bands to one map: a base, less free channels times weights that may vary over the sky."""

    matrix: np.ndarray
    """(channel, band, ℓ): the base, then the free channels."""
    weights: np.ndarray
    """(stokes, ℓ, free channel), the same all over the sky."""
    needlets: tuple[Needlet, ...] = ()
    scale: float = 1.0
    """The result's unit in the base's, which is kept near the bands' own."""
    rough: bool = False
    """Whether the pixels' aliasing is taken out of the result alone, and not out of every band."""

    @classmethod
    def fit(cls, bands: BandMaps, method: str, **options: Any) -> tuple[Self, np.ndarray]:
        """`fit_parts`, with the (stokes, pixel) map that the weights make of the bands on the whole sphere."""
        constrained = any(options.get(key) is not None and len(options[key]) for key in ("spectrum", "nulls"))
        options.setdefault("rough", aliased_alike(bands) and not constrained)
        combination, parts = cls.fit_parts(bands, method, **options)
        combined = parts.combined
        del parts
        return combination, combination.to_map(combined, bands)

    @classmethod
    def fit_parts(
        cls,
        bands: BandMaps,
        method: str,
        *,
        spectrum: np.ndarray | None = None,
        nulls: np.ndarray | None = None,
        rough: bool = False,
        settings: NeedletSettings | None = None,
        **needlet_options: Any,
    ) -> tuple[Self, Parts]:
        """The weights of least variance, and what they make of the bands.

        The result holds the (band,) `spectrum`, by default the CMB's, and none of the (spectrum, band) `nulls`.
        `needlet_options` go to `fit_needlets`.
        """
        matrix = constrained_channels(bands, spectrum, nulls)
        scale = 1.0 if spectrum is None else float(np.abs(matrix[0, :, 0]).max())
        matrix[0] /= scale
        channels = cls(matrix, np.zeros(0), scale=scale, rough=rough)
        base, free = channels._split(bands)
        if method == "hilc":
            weights = harmonic_weights(covariance(base, free), float(bands.kept.mean()), bands.uncertainty)
        else:
            weights = pixel_weights(base, free, bands.uncertainty)
        combined = start = subtract(base, free, weights)
        needlets: list[Needlet] = []
        if method == "nilc" and len(free):
            combined, needlets = fit_needlets(start, free, bands, settings or NeedletSettings(), **needlet_options)
        return replace(channels, weights=weights, needlets=tuple(needlets)), Parts(free, start, combined)

    def __call__(self, bands: BandMaps) -> np.ndarray:
        """(stokes, pixel): other maps with the same bands and beams, combined alike."""
        return self.to_map(self.parts(bands).combined, bands)

    def parts(self, bands: BandMaps) -> Parts:
        base, free = self._split(bands)
        start = subtract(base, free, self.weights)
        combined = start.copy()
        for needlet in self.needlets:
            needlet.subtract(combined, needlet.fields(free[:, needlet.stokes]))
        return Parts(free, start, combined)

    def weights_at(self, ell: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """(stokes, band, ℓ, point): what multiplies each band's map, at these multipoles and (point, 3) directions."""
        free = self.weights[:, ell].swapaxes(1, 2)[..., None] + needlet_weights(
            self.needlets, self.weights.shape, ell, directions
        )
        matrix = self.matrix[..., ell]
        return self.scale * (matrix[0, ..., None] - np.einsum("cbl,sclp->sblp", matrix[1:], free, optimize=True))

    def _split(self, bands: BandMaps) -> tuple[np.ndarray, np.ndarray]:
        """The channels. Unlike beams put a little of the CMB into the bands' levels, so T's are levelled once more."""
        channels = mixed(self.matrix, bands.rough_alm if self.rough else bands.alm)
        base, free = channels[0], channels[1:]
        nside = min(bands.nside, _LEVEL_NSIDE)
        kept = bands.kept[central_pixels(bands.nside, nside)]
        if base.shape[0] == 1 and len(free) and kept.any():
            lmax = min(bands.lmax, 2 * nside)
            smooth = filter_alm(truncate_alm(free, lmax), gaussian_beam(3 * pixel_arcmin(nside), lmax))
            free[..., 0] -= math.sqrt(4 * math.pi) * zero_levels(synthesis(smooth, nside), kept)
        return base, free

    def to_map(self, alm: np.ndarray, bands: BandMaps) -> np.ndarray:
        """(stokes, pixel) from `Parts.combined`."""
        result = synthesis(alm, bands.nside)
        if self.rough:
            # A foreground's alias has its spectrum, so the weights have removed that too, and only the CMB's is left.
            result += synthesis(ALIASED_STEP * (alm - analysis(result, bands.lmax)), bands.nside)
        result *= np.float32(self.scale)
        return result


def aliased_alike(bands: BandMaps) -> bool:
    """Whether a `rough` combination is as good: the maps are fine, and their beams well sampled and alike."""
    target = abs(bands.target_beam[-1])
    sampled = bands.nside >= _FINE_NSIDE and bands.lmax == 3 * bands.nside - 1 and target < _UNDERSAMPLED_BEAM
    return bool(sampled and (bands.beams[:, -1] * _MOST_UNLIKE >= target).all())


def needlet_weights(
    needlets: tuple[Needlet, ...], shape: tuple[int, ...], ell: np.ndarray, directions: np.ndarray
) -> np.ndarray:
    """(stokes, channel, ℓ, point): the needlets' corrections to global weights of this `shape`."""
    total = np.zeros((shape[0], shape[2], ell.size, len(directions)), np.float32)
    colatitude, longitude = np.arccos(directions[:, 2].clip(-1, 1)), np.arctan2(directions[:, 1], directions[:, 0])
    for needlet in needlets:
        rows = needlet.weights.shape[1]
        row, column = (np.floor(angle * rows / np.pi).astype(int) for angle in (colatitude, longitude))
        window = np.interp(ell, np.arange(needlet.after.size), needlet.before * needlet.after, right=0)
        total[needlet.stokes] += window[:, None] * needlet.weights[:, None, np.minimum(row, rows - 1), column]
    return total


def memory_bytes(n_bands: int, n_stokes: int, nside: int, lmax: int | None = None) -> int:
    """The peak memory of a needlet ILC, which is the hungriest, besides that of its input."""
    lmax = lmax or 3 * nside - 1
    maps = _MAPS_PER_BAND * n_bands * ((lmax + 1) / (3 * nside)) ** 2 + _OTHER_MAPS
    return round(4 * maps * n_stokes * 12 * nside**2) + weight_bytes(lmax, n_bands)


def require_room(n_bands: int, n_stokes: int, nside: int, *, lmax: int | None = None, inputs: int = 0) -> None:
    """Refuse to begin cleaning maps whose transforms and weights can't fit, beside sets of `inputs` yet to be read."""
    needed = memory_bytes(n_bands, n_stokes, nside, lmax) + inputs * 4 * n_bands * n_stokes * 12 * nside**2
    require_memory(needed, f"cleaning {n_bands} bands at Nside {nside}", fix="lower nside=")
