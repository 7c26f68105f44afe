"""A needlet ILC for Compton y, whose weights aren't fitted to the clusters.

A few hundred clusters hold most of the signal's variance. Local weights would cancel part of each with the noise that
happens to lie on it. So a first, stiff fit finds them, and the second is made without them, and can be freer.
"""

from dataclasses import replace

import numpy as np

from cmbnet.ilc.combination import Combination
from cmbnet.ilc.needlet import fit_needlets
from cmbnet.ilc.settings import NeedletSettings
from cmbnet.observations import BandMaps
from cmbnet.sphere.beams import gaussian_beam
from cmbnet.sphere.ordering import coarse_sums, regrade
from cmbnet.sphere.transforms import analysis, filter_alm, lmax_of, nside_of, synthesis
from cmbnet.units import pixel_arcmin

_STIFF = NeedletSettings(large_scale_freedom=0.3, freedom=0.5)
_FREE = NeedletSettings(large_scale_freedom=1.5, freedom=5)
_SEARCHED_PIXELS = (0, 2.5)  # the FWHM of the smoothing in each search
_BACKGROUND_PIXELS = 25  # what is wider than this is the Galaxy's
_THRESHOLD_SIGMA = 3.0
_CELL_SIDE = 16  # pixels in which the noise is taken to be even


def fit_around_clusters(bands: BandMaps, spectrum: np.ndarray, nulls: np.ndarray) -> tuple[Combination, np.ndarray]:
    """Like `Combination.fit` with the needlet ILC."""
    first, (free, start, combined) = Combination.fit_parts(
        bands, "nilc", spectrum=spectrum, nulls=nulls, settings=_STIFF, merge_top=True
    )
    if not len(free):
        return first, first.to_map(combined, bands)
    clusters = _clusters(combined, bands.kept)
    combined, needlets = fit_needlets(start - clusters, free, bands, _FREE)
    return replace(first, needlets=tuple(needlets)), first.to_map(combined + clusters, bands)


def _clusters(alm: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The coefficients of a map's significant peaks, by the non-negative garrote (Gao 1998), from small to large."""
    nside, lmax = nside_of(kept), lmax_of(alm)
    sharp = 1 - gaussian_beam(_BACKGROUND_PIXELS * pixel_arcmin(nside), lmax)
    found = np.zeros_like(alm)
    for pixels in _SEARCHED_PIXELS:
        left = synthesis(filter_alm(alm - found, sharp * gaussian_beam(pixels * pixel_arcmin(nside), lmax)), nside)
        threshold = _THRESHOLD_SIGMA * _local_sigma(left[0], kept)
        found += analysis(kept * left * (1 - (threshold / np.maximum(left, threshold)) ** 2), lmax)
    return found


def _local_sigma(values: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """From the negative pixels, which hold no clusters."""
    coarse, below = max(nside_of(kept) // _CELL_SIDE, 1), kept & (values < 0)
    variance = coarse_sums(np.square(values) * below, coarse) / np.maximum(coarse_sums(below, coarse), 1)
    return regrade(np.sqrt(variance + 1e-30).astype(np.float32), nside_of(kept))
