"""Fields on latitude-longitude grids, where transforms are exact and local averages are separable.

A grid of n rows has 2n columns, with cell centres half a cell from the poles. Fields are (..., row, column);
sums over cells are (row, column, ...), ready for batched linear algebra.
"""

from functools import lru_cache

import ducc0
import numpy as np

from cmbnet.resources import threads
from cmbnet.sphere.transforms import lmax_of, nside_of


def _centres(rows: int) -> np.ndarray:
    """The longitudes of the columns. The first half are the colatitudes of the rows too."""
    return (np.arange(2 * rows) + 0.5) * np.pi / rows


def to_grid(alm: np.ndarray, rows: int) -> np.ndarray:
    """Scalar fields (field, row, column) from (field, alm)."""
    fields = np.empty((len(alm), rows, 2 * rows), np.float32)
    for one, field in zip(alm, fields, strict=True):
        ducc0.sht.synthesis_2d(alm=one[None], map=field[None], lmax=lmax_of(alm), **_geometry(rows))
    return fields


def from_grid(field: np.ndarray, lmax: int) -> np.ndarray:
    """The coefficients of one scalar field that has more than `lmax` rows."""
    return ducc0.sht.analysis_2d(map=field[None], lmax=lmax, **_geometry(len(field)))[0]


def _geometry(rows: int) -> dict[str, object]:
    return {"spin": 0, "geometry": "F1", "phi0": 0.5 * np.pi / rows, "nthreads": threads()}


def cell_area(rows: int) -> np.ndarray:
    """(row, 1): each cell's fraction of the sphere."""
    return np.sin(_centres(rows)[:rows, None]) * np.sin(0.5 * np.pi / rows) / (2 * rows)


def sample(healpix: np.ndarray, rows: int) -> np.ndarray:
    """A RING map's value at the centre of each cell."""
    angles = np.stack(np.meshgrid(_centres(rows)[:rows], _centres(rows), indexing="ij"), axis=-1)
    return healpix[ducc0.healpix.Healpix_Base(nside_of(healpix), "RING").ang2pix(angles, threads())]


def kept_area(kept: np.ndarray, rows: int) -> np.ndarray:
    """(row, column): each cell's fraction of the sphere, or zero where a boolean RING map cuts its centre."""
    return cell_area(rows) * (np.ones((1, 2 * rows)) if kept.all() else sample(kept, rows))


def block_products(fields: np.ndarray, weight: np.ndarray, block: int) -> np.ndarray:
    """(row, column, field, field) on a grid `block` times coarser: weighted sums of the fields' products."""
    count, rows = len(fields), fields.shape[1] // block
    sums = np.zeros((rows, 2 * rows, count, count))
    for row in range(rows):
        strip = slice(row * block, (row + 1) * block)
        if weight[strip].any():
            # Double precision, because the bright foregrounds' products cancel to the faint CMB's.
            cells = (fields[:, strip] * np.sqrt(weight[strip], dtype=float)).reshape(count, block, 2 * rows, block)
            cells = cells.transpose(2, 0, 1, 3).reshape(2 * rows, count, -1)
            sums[row] = cells @ cells.swapaxes(1, 2)
    return sums


def pool(sums: np.ndarray, block: int = 2) -> np.ndarray:
    """Sums over blocks of cells."""
    rows = len(sums) // block
    strips = sums.reshape(rows, block, -1).sum(axis=1)
    return strips.reshape(rows, 2 * rows, block, *sums.shape[2:]).sum(axis=2)


def halved(fields: np.ndarray) -> np.ndarray:
    """Fields summed over blocks of two by two cells."""
    pairs = fields[..., 0::2, :] + fields[..., 1::2, :]
    return pairs[..., 0::2] + pairs[..., 1::2]


def smooth(fields: np.ndarray, sigma_rows: float) -> np.ndarray:
    """Fields summed under a Gaussian of unit height and the same width on the sky everywhere.

    The kernel is positive, unlike a band-limited one, so covariances stay positive beside the bright plane.
    """
    down, along = _kernels(fields.shape[-2], sigma_rows)
    return np.fft.irfft(np.fft.rfft(down @ fields) * along)


@lru_cache(maxsize=32)
def _kernels(rows: int, sigma_rows: float) -> tuple[np.ndarray, np.ndarray]:
    """The matrix that smooths down the columns, and the Fourier transform of each row's kernel."""

    def kernel(distance_rows: np.ndarray) -> np.ndarray:
        return np.exp(-0.5 * (distance_rows / sigma_rows) ** 2) * (np.abs(distance_rows) < 4 * sigma_rows)

    step = np.arange(2 * rows)
    chord = np.sin(_centres(rows)[:rows, None]) * np.sin(0.5 * np.pi * step / rows) * 2 * rows / np.pi
    return kernel(step[:rows, None] - step[:rows]), np.fft.rfft(kernel(chord)).real


def refine(fields: np.ndarray, rows: int) -> np.ndarray:
    """Fields interpolated bilinearly to a grid that is a whole number of times finer."""
    factor = rows // fields.shape[-2]
    offset = ((np.arange(factor) + 0.5) / factor - 0.5).astype(fields.dtype)
    stencil = np.stack([np.maximum(-offset, 0), 1 - np.abs(offset), np.maximum(offset, 0)])
    beside = np.stack([np.roll(fields, 1, axis=-1), fields, np.roll(fields, -1, axis=-1)], axis=-1)
    wide = (beside @ stencil).reshape(*fields.shape[:-1], 2 * rows)
    above = np.clip(np.arange(fields.shape[-2])[:, None] + (-1, 0, 1), 0, fields.shape[-2] - 1)
    return (stencil.T @ wide[..., above, :]).reshape(*fields.shape[:-2], rows, 2 * rows)
