"""The bands' covariance on clean sky, in a few ranges of ℓ and zones of foreground brightness."""

import math
from dataclasses import dataclass

import numpy as np

from cmbnet.observations.channels import Channels
from cmbnet.sphere import grid
from cmbnet.sphere.transforms import filter_alm, lmax_of, truncate_alm

_SPAN = 2.5  # a range's highest ℓ over its lowest; each range lies an octave below the one before
_LOWEST_TOP = 12
_ZONE_EDGES = (0.15, 0.35, 0.6, 0.8)  # shares of the kept sky, from its faintest part; the brightest fifth isn't used
_MODES_PER_BAND = 3  # fewer leave a covariance nearly singular
_CELL_ROWS = 24


@dataclass(frozen=True, eq=False)
class Zones:
    """One row for each zone of each range of T, or of E and of B. The faintest zone of a range comes first."""

    covariance: np.ndarray
    """(zone, channel, channel), as D_ℓ in µK² without the beam: the reference band, then the CMB-free channels."""
    modes: np.ndarray
    range_index: np.ndarray
    stokes: np.ndarray
    weights: np.ndarray
    """(range, ℓ): how much each multipole counts in a range, for a flat D_ℓ. They sum to one."""


def measure_zones(alm: np.ndarray, channels: Channels, kept: np.ndarray) -> Zones | None:
    """From (band, stokes, alm), through channels whose target is no beam at all. None if the sky is too small."""
    lmax = lmax_of(alm)
    rows: list[tuple[np.ndarray, float, int, int]] = []
    weights: list[np.ndarray] = []
    ell = np.arange(lmax + 1)
    base, free = channels.split(alm)
    both = np.concatenate([base[None], free])
    top = lmax
    while top >= _LOWEST_TOP:
        place = np.log(np.maximum(ell[: top + 1], 1) * _SPAN / top) / math.log(_SPAN)
        bump = np.sin(np.pi * place.clip(0, 1))
        counts = bump**2 * (2 * ell[: top + 1] + 1)
        modes = counts.sum() ** 2 / (counts @ bump**2)
        window = bump * np.sqrt(2 * ell[: top + 1] * (ell[: top + 1] + 1) / counts.sum())
        fields = filter_alm(truncate_alm(both, top), window)
        found = _zones_of_range(fields, kept, modes)
        rows += [(matrix, count, len(weights), stokes) for stokes, matrix, count in found]
        if found:
            weights.append(np.pad(counts / counts.sum(), (0, lmax - top)))
        top //= 2
    rows = [row for row in rows if row[0][0, 0] > 0]  # maps may be empty
    if not rows:
        return None
    covariance, modes, range_index, stokes = map(np.array, zip(*rows, strict=True))
    return Zones(covariance, modes, range_index, stokes, np.array(weights))


def _zones_of_range(alm: np.ndarray, kept: np.ndarray, modes: float) -> list[tuple[int, np.ndarray, float]]:
    """(stokes, covariance, modes) of each zone."""
    lmax, fraction = lmax_of(alm), kept.mean()
    # Blocks hold enough modes for their brightness not to be a matter of chance.
    block = max(4, round(lmax * math.sqrt(fraction) / _CELL_ROWS))
    rows = block * math.ceil(lmax / block)
    area = grid.kept_area(kept, rows)
    cell_area = grid.pool(area, block).ravel()
    used = np.flatnonzero(cell_area > 0.3 * grid.pool(grid.cell_area(rows).repeat(2 * rows, 1), block).ravel())
    least = _MODES_PER_BAND * len(alm) + 10
    if modes * cell_area[used].sum() * _ZONE_EDGES[-1] < least:
        return []
    sums = np.stack([grid.block_products(grid.to_grid(part, rows), area, block) for part in alm.swapaxes(0, 1)])
    sums, cell_area = sums.reshape(len(sums), -1, len(alm), len(alm))[:, used], cell_area[used]

    power = np.einsum("scii->ci", sums)[:, 1:] / cell_area[:, None]
    order = np.argsort((power / (np.median(power, axis=0) + 1e-300)).sum(axis=1))
    covered = np.cumsum(cell_area[order])
    found, start = [], 0
    for edge in _ZONE_EDGES:
        stop = int(np.searchsorted(covered, edge * covered[-1])) + 1
        cells = order[start:stop]
        if modes * (size := cell_area[cells].sum()) >= least:
            found += [(stokes, part[cells].sum(axis=0) / size, modes * size) for stokes, part in enumerate(sums)]
            start = stop
    return found
