"""The zero level of a cleaned map of Q and U.

The bands' levels are taken out before cleaning, as they may be the instrument's. But the CMB's own Q and U have a mean
too, and a map without it has false B modes on the largest scales. So it is estimated from the levels and put back.
"""

import math

import numpy as np

from cmbnet.ilc.constraints import channels_of, mixed
from cmbnet.ilc.harmonic import regress, with_floor
from cmbnet.observations import BandMaps
from cmbnet.sphere.levels import stokes_levels
from cmbnet.sphere.ordering import central_pixels
from cmbnet.sphere.transforms import synthesis, truncate_alm

_FULL_SKY_LMAX = 24  # the large scales that show how the bands combine; a patch needs smaller ones
_SAMPLES = 20_000
_OFFSET_SIGMAS = 3.0  # a level this far beyond the large scales' own scatter is the instrument's


def level_weights(bands: BandMaps, nulls: np.ndarray | None = None) -> np.ndarray:
    """(band,): what takes the bands' levels to the CMB's. It fades to zero if they hold offsets, and is zero for T.

    It has no response to the (spectrum, band) `nulls`.
    """
    if bands.maps.shape[1] == 1:
        return np.zeros(len(bands.maps))
    lmax = min(math.ceil(_FULL_SKY_LMAX / math.sqrt(bands.kept.mean())), bands.lmax)
    alm, beams = truncate_alm(bands.rough_alm, lmax), bands.beams[:, : lmax + 1]
    matrix = channels_of(
        alm, beams, beams.max(axis=0) if nulls is None or not len(nulls) else beams.min(axis=0), None, nulls
    )
    nside = min(bands.nside, 2 ** math.ceil(math.log2(lmax / 2)))
    inside = np.flatnonzero(bands.kept[central_pixels(bands.nside, nside)])
    if inside.size < 2 * len(alm):
        return np.zeros(len(alm))
    sample = synthesis(mixed(matrix, alm), nside)[..., inside[:: 1 + inside.size // _SAMPLES]]
    sample = (sample - sample.mean(axis=-1, keepdims=True)).reshape(len(matrix), -1).astype(float)
    sums = with_floor(sample @ sample.T / sample.shape[1])

    combination = np.append(1, -regress(sums))
    to_channels = matrix[..., min(2, lmax)]
    levels = to_channels @ bands.levels
    # A CMB-free level that foregrounds and noise don't explain, or a common one that the CMB doesn't.
    free_sigmas2 = np.sum(levels[1:] * np.linalg.solve(sums[1:, 1:], levels[1:])) / max(levels[1:].size, 1)
    common_sigmas2 = np.mean((combination @ levels) ** 2) / max(combination @ sums @ combination, 1e-60)
    excess = min((free_sigmas2 + common_sigmas2) / _OFFSET_SIGMAS**2, 1e6)
    weights = combination @ to_channels
    return weights / weights.sum() / (1 + excess**4)


def with_level(
    cmb: np.ndarray, levels: np.ndarray, weights: np.ndarray, kept: np.ndarray, *, polarized: bool
) -> np.ndarray:
    """A (field, pixel) map at the level that the bands' `levels` and `level_weights` give it; zero where not kept."""
    shift = weights @ levels - stokes_levels(cmb, kept, polarized=polarized)
    return np.where(kept, cmb + shift[:, None].astype(cmb.dtype), 0)
