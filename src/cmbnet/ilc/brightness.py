"""Zones of the sky by the brightness of its foregrounds, which fade smoothly into each other."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cmbnet.observations import BandMaps
from cmbnet.sphere.beams import gaussian_beam
from cmbnet.sphere.inpaint import inpaint
from cmbnet.sphere.ordering import coarse_sums
from cmbnet.sphere.transforms import analysis, filter_alm, synthesis
from cmbnet.units import pixel_arcmin

_NSIDE, _SMOOTHING_PIXELS = 32, 3
_EDGES = (0.6, 0.9)  # shares of the kept sky, from its faintest part
_FADE = 1.0  # half the width of an edge, in the logarithm of power


@dataclass(frozen=True, eq=False)
class BrightnessZones:
    alm: np.ndarray
    """Of the smooth logarithm of the bands' power."""
    edges: np.ndarray

    @classmethod
    def of(cls, bands: BandMaps) -> Self:
        nside = min(bands.nside, _NSIDE)
        counts, total = coarse_sums(bands.kept, nside), np.zeros(12 * nside**2)
        seen = counts > 0
        for maps, levels in zip(bands.maps, bands.levels, strict=True):
            squares = np.where(bands.kept, np.square(maps - levels[:, None]).sum(axis=0), 0)
            power = coarse_sums(squares, nside) / np.maximum(counts, 1)
            total += power / (np.median(power[seen]) + 1e-30)
        logarithm = inpaint(np.log(total + 1e-3, dtype=np.float32)[None], seen)
        beam = gaussian_beam(_SMOOTHING_PIXELS * pixel_arcmin(nside), lmax := 2 * nside)
        alm = filter_alm(analysis(logarithm, lmax), beam)
        return cls(alm, np.quantile(synthesis(alm, nside)[0, seen], _EDGES))

    def windows(self, nside: int) -> np.ndarray:
        """(edge, pixel): one on the sky that is fainter than each edge, and zero on that which is brighter."""
        above = (synthesis(self.alm, nside) - self.edges[:, None].astype(np.float32)) / _FADE
        return (1 - np.sin(np.pi / 2 * above.clip(-1, 1))) / 2

    def shares(self, nside: int) -> np.ndarray:
        """(zone, pixel), from the faintest. They sum to one."""
        return np.diff(self.windows(nside), axis=0, prepend=np.float32(0), append=np.float32(1))
