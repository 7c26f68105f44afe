"""Weights that vary over the sky, in bands of multipoles (Delabrouille et al. 2009). E and B are cleaned apart."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cmbnet.ilc.faint import FaintSky, faint_sky
from cmbnet.ilc.harmonic import with_floor
from cmbnet.ilc.local import local_weights
from cmbnet.ilc.settings import NeedletSettings
from cmbnet.observations import BandMaps
from cmbnet.resources import threads
from cmbnet.sphere import grid
from cmbnet.sphere.spectra import cross_spectrum
from cmbnet.sphere.transforms import filter_alm, lmax_of, truncate_alm

_TREE_COPIES = 8
FIT_EXPONENT = 0.3
"""Weights are fitted through this power of a needlet's window, which takes in more modes than its square root."""


@dataclass(frozen=True)
class Needlet:
    """One band's correction to T, E or B: the CMB-free channels through a filter, times weights, through another."""

    stokes: int
    before: np.ndarray
    after: np.ndarray
    weights: np.ndarray
    """(channel, row, column) on a coarse grid."""

    def fields(self, free: np.ndarray) -> np.ndarray:
        """(channel, row, column) from (channel, alm)."""
        return _filtered(free, self.before)

    def correction(self, fields: np.ndarray) -> np.ndarray:
        """The coefficients, up to the band's end, that are to be taken from the map."""
        total = np.zeros_like(fields[0])
        for weight, field in zip(self.weights, fields, strict=True):
            total += grid.refine(weight, len(total)) * field
        return filter_alm(grid.from_grid(total, self.after.size - 1), self.after)

    def subtract(self, combined: np.ndarray, fields: np.ndarray) -> None:
        """Correct (stokes, alm) in place."""
        combined[self.stokes] -= truncate_alm(self.correction(fields), lmax_of(combined))


class _Fit(NamedTuple):
    needlet: Needlet
    correction: np.ndarray
    window: np.ndarray
    faint: FaintSky | None


def windows(lmax: int, first: float, *, merge_top: bool = False) -> list[np.ndarray]:
    """Cosine-squared windows that sum to one, with peaks at 0 and about an octave apart from `first` to lmax.

    The top two both reach lmax, and so take most of a fit's time. `merge_top` makes them one.
    """
    octaves = max(round(math.log2(lmax / first)), 0)
    peaks = np.append(0, np.geomspace(lmax, first, octaves + 1)[::-1])
    if merge_top and octaves > 2:
        peaks = peaks[:-1]
    ramps = [np.interp(np.arange(lmax + 1), peaks, one) for one in np.eye(peaks.size)]
    return [np.sin(np.pi / 2 * np.trim_zeros(ramp, "b")) ** 2 for ramp in ramps]


def fit_needlets(
    start: np.ndarray,
    free: np.ndarray,
    bands: BandMaps,
    settings: NeedletSettings,
    *,
    merge_top: bool = False,
    watch: Callable[[int, np.ndarray, FaintSky], None] | None = None,
) -> tuple[np.ndarray, list[Needlet]]:
    """A global ILC of the `bands`, (stokes, alm), with local corrections from their `free` channels, and those.

    `watch` is called with each needlet's stokes index and window, and what it saw on the faint sky.
    """
    first = settings.first_peak / math.sqrt(bands.kept.mean())
    spectra = cross_spectrum(start, start)
    shapes = windows(lmax_of(start), first, merge_top=merge_top)

    def fit(numbers: range) -> list[_Fit]:
        freedoms = (settings.large_scale_freedom if number < 2 else settings.freedom for number in numbers)
        return [
            each
            for number, freedom in zip(numbers, freedoms, strict=True)
            for each in _fit_window(start, free, spectra, bands, shapes[number], freedom, watched=watch is not None)
        ]

    # The lower bands take little memory, and their algebra fills the cores that the top ones leave idle at times.
    lower = sum(window.size < lmax_of(start) for window in shapes) if threads() > 1 else 0
    with ThreadPoolExecutor(1) as beside:
        early = beside.submit(fit, range(lower))
        late = fit(range(lower, len(shapes)))
        fits = early.result() + late
    combined = start.copy()
    for needlet, correction, window, faint in fits:
        combined[needlet.stokes] -= truncate_alm(correction, lmax_of(combined))
        if watch and faint:
            watch(needlet.stokes, window, faint)
    return combined, [each.needlet for each in fits]


def weight_bytes(lmax: int, n_bands: int) -> int:
    """The memory that the weights' tree needs, beyond that of the maps."""
    rows = _geometry(lmax + 1)[0] // _block(lmax + 1, n_bands)
    return _TREE_COPIES * 8 * 2 * rows**2 * n_bands**2


def _fit_window(
    start: np.ndarray,
    free: np.ndarray,
    spectra: np.ndarray,
    bands: BandMaps,
    window: np.ndarray,
    freedom: float,
    *,
    watched: bool,
) -> Iterator[_Fit]:
    """The needlet of T, or those of E and B."""
    rows, block = _geometry(window.size)[0], _block(window.size, len(free) + 1)
    area = grid.kept_area(bands.kept, rows)
    if not area.any():
        return  # The patch is smaller than a cell: it has no modes this large.
    for stokes, spectrum in enumerate(spectra):
        # Whitening makes the least-squares fit the most likely one, with every mode counted alike.
        fit = window**FIT_EXPONENT * _whitening(spectrum)[: window.size]
        fields = _filtered(np.concatenate([start[None, stokes], free[:, stokes]]), fit)
        sums = with_floor(grid.block_products(fields, area, block), bands.uncertainty)
        cells, modes = grid.pool(area, block), _modes(fit**2 * spectrum[: window.size])
        weights = local_weights(sums, cells, modes, freedom)
        if window[:2].any():
            # Undoing the whitening would magnify what the weights scatter to the largest scales.
            needlet = Needlet(stokes, np.sqrt(window), np.sqrt(window), weights)
            correction = needlet.correction(needlet.fields(free[:, stokes]))
        else:
            needlet = Needlet(stokes, fit, np.divide(window, fit, out=np.zeros_like(fit), where=fit > 0), weights)
            correction = needlet.correction(fields[1:])
        del fields  # they are the largest arrays, and B's would be made beside E's
        yield _Fit(needlet, correction, window, faint_sky(sums, cells, fit, modes) if watched else None)


def _block(n_ell: int, n_bands: int) -> int:
    """The side of the blocks that share weights. Each holds band × band sums, so many bands get fewer blocks."""
    rows, block = _geometry(n_ell)
    most_rows = (960 if n_ell <= 384 else 1920) / n_bands * math.sqrt(min(16 / n_bands, 1))
    while rows // block > most_rows and rows // block % 2 == 0:
        block *= 2
    return block


def _geometry(n_ell: int) -> tuple[int, int]:
    """The rows of a grid that holds this many multipoles, and the least side of its blocks."""
    block = 4 if n_ell <= 384 else 2 ** max(3, math.ceil(math.log2(n_ell / 192)))
    return 16 * block * math.ceil(n_ell / (16 * block)), block


def _filtered(alm: np.ndarray, window: np.ndarray) -> np.ndarray:
    return grid.to_grid(filter_alm(truncate_alm(alm, window.size - 1), window), _geometry(window.size)[0])


def _whitening(spectrum: np.ndarray) -> np.ndarray:
    """A smooth 1 / sqrt(C_ℓ), without the monopole and dipole."""
    ell = np.arange(2, spectrum.size)
    flat = spectrum[2:] * (ell + 1) ** 2
    smooth = np.exp(smoothed(np.log(flat + 1e-8 * flat.max() + 1e-30), 8))
    return np.concatenate([[0, 0], (ell + 1) / np.sqrt(smooth)])


def smoothed(curve: np.ndarray, sigma: int) -> np.ndarray:
    """Under a Gaussian, with the ends continued. SciPy's filter takes longer to import than a small map to clean."""
    kernel = np.exp(-0.5 * (np.arange(-4 * sigma, 4 * sigma + 1) / sigma) ** 2)
    return np.convolve(np.pad(curve, 4 * sigma, "edge"), kernel / kernel.sum(), "valid")


def _modes(spectrum: np.ndarray) -> float:
    """The effective number of independent modes of a field with this spectrum."""
    count = 2 * np.arange(spectrum.size) + 1
    return float((count @ spectrum) ** 2 / (count @ spectrum**2 + 1e-100))
