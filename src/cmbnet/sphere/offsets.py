"""The monopole and dipole of a map, fitted over a part of the sky."""

import ducc0
import numpy as np

from cmbnet.sphere.transforms import nside_of


class Offsets:
    """The best-fitting monopole and dipole over a region: no experiment's anisotropy map fixes them.

    Q and U have a zero level and no dipole to fit, so they take `dipole=False`.
    """

    def __init__(self, region: np.ndarray, *, dipole: bool = True) -> None:
        self.region = region
        self.size = int(region.sum())
        self._dipoles = np.zeros((0, self.size), np.float32)
        if dipole and self.size:
            directions = ducc0.healpix.Healpix_Base(nside_of(region), "RING").pix2vec(np.flatnonzero(region))
            directions -= directions.mean(axis=0)
            # An orthonormal basis keeps single precision accurate on a small patch, where the dipoles are nearly alike.
            norms, axes = np.linalg.eigh(directions.T @ directions)
            distinct = norms > 1e-13 * self.size
            self._dipoles = ((axes[:, distinct] / np.sqrt(norms[distinct])).T @ directions.T).astype(np.float32)

    def remove(self, maps: np.ndarray) -> np.ndarray:
        """The maps less the fit, and zero outside the region."""
        removed = np.zeros(maps.shape, np.float32)
        for i in np.ndindex(maps.shape[:-1]):
            removed[i][self.region] = self._inside(maps[i])
        return removed

    def mse(self, residuals: np.ndarray) -> np.ndarray:
        """(...): the mean square of what the fit leaves in the region; NaN if that is empty."""
        squares = [np.square(self._inside(each)).sum(dtype=float) for each in residuals.reshape(-1, self.region.size)]
        return np.reshape(squares, residuals.shape[:-1]) / (self.size or np.nan)

    def templates(self) -> np.ndarray:
        """(template, pixel): the maps that are fitted. They are orthonormal, and zero outside the region."""
        maps = np.zeros((1 + len(self._dipoles), self.region.size), np.float32)
        maps[0, self.region], maps[1:, self.region] = self.size**-0.5, self._dipoles
        return maps

    def _inside(self, values: np.ndarray) -> np.ndarray:
        """The region's pixels of one map, less the fit."""
        inside = values[self.region]
        inside = (inside - inside.sum(dtype=float) / max(self.size, 1)).astype(np.float32)
        return inside - (self._dipoles @ inside) @ self._dipoles
