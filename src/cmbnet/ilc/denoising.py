"""Each band's foregrounds: the band less the needlet ILC's CMB, and less an estimate of its noise.

As in GNILC (Remazeilles et al. 2011), the bands are whitened, and their local covariance in each needlet band is
diagonalised. A direction that stands out of the noise is foreground, and one that doesn't is removed. Between them
lies the shrinkage of Gavish & Donoho 2017. Nothing is assumed of any foreground's spectrum.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cmbnet.ilc.combination import Combination
from cmbnet.ilc.needlet import smoothed, windows
from cmbnet.observations import BandMaps
from cmbnet.sphere import grid
from cmbnet.sphere.ordering import coarse_sums, pixel_vectors, regrade
from cmbnet.sphere.spectra_bins import cross_spectrum
from cmbnet.sphere.transforms import filter_alm, lmax_of, synthesis, truncate_alm

_FIRST_PEAK, _SMOOTHED_ELL = 30, 5
_MODES_PER_BAND = 12  # in the window over which a covariance is taken
_MOST_NUMBERS = 3e6  # in one needlet's matrices
_CELL_SIDE = 8  # pixels that share a gain beyond the band limit
_HARMONIC_SHARE = 0.8  # of white noise's modes below the band limit, which the harmonics take from the pixels


@dataclass(frozen=True, eq=False)
class NoiseShare:
    """What is taken for noise in one needlet band of T, E or B."""

    stokes: int
    window: np.ndarray
    matrices: np.ndarray
    """(band, band, row, column) on a coarse grid, acting on the whitened bands."""

    def add(self, total: np.ndarray, fields: np.ndarray) -> None:
        """Add its share of the whitened (band, row, column) fields to (band, stokes, alm)."""
        for band, row in zip(total, self.matrices, strict=True):
            field = np.zeros_like(fields[0])
            for weight, one in zip(row, fields, strict=True):
                field += grid.refine(weight, len(one)) * one
            alm = filter_alm(grid.from_grid(field, self.window.size - 1), self.window)
            band[self.stokes] += truncate_alm(alm, lmax_of(total))


@dataclass(frozen=True, eq=False)
class Denoiser:
    """A linear map from the bands to their foregrounds, each at its own beam and zero level."""

    ilc: Combination
    cmb_filters: np.ndarray
    """(band, stokes, ℓ): from the ILC's result to the CMB in each band."""
    noise_rms: np.ndarray
    """(band, 1, ℓ)."""
    shares: tuple[NoiseShare, ...]
    pixel_gains: np.ndarray
    """(band, cell): how much is kept of what the pixels hold beyond the band limit."""

    @classmethod
    def fit(cls, bands: BandMaps, noise_cl: np.ndarray) -> tuple[Self, np.ndarray]:
        """The weights for this (band, ℓ) noise, and the (band, stokes, pixel) foregrounds."""
        ilc, (*_, cmb) = Combination.fit_parts(bands, "nilc")
        del _
        # Where the ILC's result is mostly noise, subtracting it would do harm, so it is Wiener filtered.
        weights = ilc.weights_at(np.arange(bands.lmax + 1), pixel_vectors(4))
        ilc_noise = np.einsum("sbl,bl->sl", np.median(weights**2, axis=-1), noise_cl)
        ratio = cross_spectrum(cmb, cmb) / (bands.kept.mean() * ilc_noise + 1e-100)
        ratio = np.array([smoothed(one, _SMOOTHED_ELL) for one in ratio])
        wiener = (1 - 1 / np.maximum(ratio, 1)) / np.maximum(bands.target_beam, 1e-6)
        start = cls(ilc, bands.beams[:, None] * wiener, np.sqrt(noise_cl)[:, None], (), np.zeros(0))
        white = start._whitened(bands, cmb)
        noise, shares = np.zeros_like(white), []
        for window in map(np.sqrt, windows(bands.lmax, _FIRST_PEAK / math.sqrt(bands.kept.mean()), merge_top=True)):
            rows, block = _geometry(window, len(white))
            area = grid.kept_area(bands.kept, rows)
            for stokes in range(white.shape[1]):
                fields = _fields(white[:, stokes], window, rows)
                shares.append(NoiseShare(stokes, window, _matrices(fields, window, area, block)))
                shares[-1].add(noise, fields)
        beyond = _beyond(bands)
        fitted = replace(start, shares=tuple(shares), pixel_gains=_pixel_gains(beyond, bands, noise_cl))
        return fitted, fitted._left(bands, cmb, noise, beyond)

    def __call__(self, bands: BandMaps) -> np.ndarray:
        """(band, stokes, pixel): other maps with the same bands and beams, treated alike."""
        white = self._whitened(bands, cmb := self.ilc.parts(bands).combined)
        noise = np.zeros_like(white)
        for share in self.shares:
            share.add(noise, _fields(white[:, share.stokes], share.window, _geometry(share.window, len(white))[0]))
        return self._left(bands, cmb, noise, _beyond(bands))

    def _whitened(self, bands: BandMaps, cmb: np.ndarray) -> np.ndarray:
        parts = zip(bands.alm, self.cmb_filters, self.noise_rms, strict=True)
        return np.stack([filter_alm(alm - filter_alm(cmb, seen), 1 / rms) for alm, seen, rms in parts])

    def _left(self, bands: BandMaps, cmb: np.ndarray, white_noise: np.ndarray, beyond: np.ndarray) -> np.ndarray:
        """The foregrounds, which take the place of `beyond`."""
        for band, maps in enumerate(beyond):
            unwanted = filter_alm(cmb, self.cmb_filters[band]) + filter_alm(white_noise[band], self.noise_rms[band])
            maps *= regrade(self.pixel_gains[band], bands.nside) - 1
            maps += bands.maps[band] - synthesis(unwanted, bands.nside)
        return beyond


def _geometry(window: np.ndarray, n_bands: int) -> tuple[int, int]:
    """The rows of a grid for this needlet, and the side of blocks whose smoothed sums hold enough modes."""
    enough = math.pi * math.sqrt(_modes(window) / (_MODES_PER_BAND * n_bands))
    coarse = max(int(min(enough, math.sqrt(_MOST_NUMBERS / 2) / n_bands)), 1)
    block = max(math.ceil(window.size / coarse), 2)
    return coarse * block, block


def _modes(window: np.ndarray) -> float:
    counts = (2 * np.arange(window.size) + 1) * window**2
    return float(counts.sum() ** 2 / (counts @ window**2))


def _fields(alm: np.ndarray, window: np.ndarray, rows: int) -> np.ndarray:
    return grid.to_grid(filter_alm(truncate_alm(alm, window.size - 1), window), rows)


def _matrices(fields: np.ndarray, window: np.ndarray, area: np.ndarray, block: int) -> np.ndarray:
    """(band, band, row, column): the share of each direction that is noise."""
    variance = (2 * np.arange(window.size) + 1) @ window**2 / (4 * np.pi)
    sums = grid.smooth(grid.block_products(fields, area, block).transpose(2, 3, 0, 1), 1.0).transpose(2, 3, 0, 1)
    covered = np.maximum(grid.smooth(grid.pool(area, block), 1.0), 1e-12)[..., None]
    values, vectors = np.linalg.eigh(sums / (variance * covered[..., None]))
    values, ratio = np.maximum(values, 1e-6), len(fields) / (2 * covered * _modes(window))
    signal = np.sqrt(np.maximum((values - 1 - ratio) ** 2 - 4 * ratio, 0)) * (values > 1 + ratio) / values
    matrices = vectors * (1 - signal[..., None, :]) @ vectors.swapaxes(-1, -2)
    return np.ascontiguousarray(matrices.transpose(2, 3, 0, 1), np.float32)


def _beyond(bands: BandMaps) -> np.ndarray:
    """(band, stokes, pixel): what the maps hold that their harmonics don't."""
    rest = synthesis(bands.alm, bands.nside)
    for own, maps, levels in zip(rest, bands.maps, bands.levels, strict=True):
        own[:] = np.where(bands.kept, maps - levels[:, None] - own, 0)
    return rest


def _pixel_gains(beyond: np.ndarray, bands: BandMaps, noise_cl: np.ndarray) -> np.ndarray:
    """A Wiener filter in each cell: a sharp Galaxy in coarse pixels is far above the noise there."""
    nside, size = max(bands.nside // _CELL_SIDE, 1), bands.kept.size
    power = np.array([coarse_sums(np.square(band).mean(axis=0), nside) for band in beyond])
    noise = noise_cl[:, -1:] * (size - _HARMONIC_SHARE * (bands.lmax + 1) ** 2) / (4 * np.pi)
    return (1 - np.minimum(noise * coarse_sums(bands.kept, nside) / (power + 1e-30), 1)).astype(np.float32)
