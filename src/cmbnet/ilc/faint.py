"""The channels' covariance on the faint sky, which the bright plane doesn't steer."""

from typing import NamedTuple

import numpy as np

from cmbnet.ilc.harmonic import with_floor
from cmbnet.sphere import grid

_FAINT_SHARE = 0.6  # cells fade out above the brightness that this share of the kept sky lies below
_MOST_ROWS = 96


class FaintSky(NamedTuple):
    """What one needlet of T, E or B saw there."""

    covariance: np.ndarray
    """(channel, channel) of the maps through `window`: the ILC's start, then the CMB-free channels."""
    window: np.ndarray
    modes: float


def faint_sky(sums: np.ndarray, area: np.ndarray, window: np.ndarray, modes: float) -> FaintSky:
    """From `local_weights`' arguments. Cells are chosen by the CMB-free channels alone, so the CMB isn't biased."""
    while len(area) > _MOST_ROWS and len(area) % 2 == 0:
        sums, area = grid.pool(sums), grid.pool(area)
    sums, area = sums[area > 0], area[area > 0]
    weight = np.ones(len(area))
    for _ in range(4):
        covariance = with_floor(np.tensordot(weight, sums, 1) / (weight @ area))
        power = np.tensordot(sums[:, 1:, 1:], np.linalg.inv(covariance[1:, 1:])) / area
        edge = np.quantile(power, _FAINT_SHARE, weights=area, method="inverted_cdf")
        weight = 1 / (1 + (power / (1.5 * edge + 1e-300)) ** 6)
    used = (weight @ area) ** 2 / (weight**2 @ area)
    return FaintSky(with_floor(np.tensordot(weight, sums, 1) / (weight @ area)), window, float(modes * used))
