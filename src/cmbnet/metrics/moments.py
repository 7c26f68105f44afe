"""Means and scatters over skies, in memory that doesn't grow with their number."""

import numpy as np
from numpy.typing import ArrayLike


class Moments:
    """The running mean and standard deviation of arrays of one shape (Welford 1962)."""

    def __init__(self) -> None:
        self.count = 0
        self.mean: np.ndarray = np.zeros(())
        self._squares: np.ndarray = np.zeros(())

    def add(self, values: ArrayLike) -> None:
        step = np.asarray(values, float) - self.mean
        self.count += 1
        self.mean = self.mean + step / self.count
        self._squares = self._squares + step**2 * (1 - 1 / self.count)

    @property
    def std(self) -> np.ndarray:
        """The sample standard deviation; NaN for fewer than two."""
        return np.sqrt(ratio(self._squares, max(self.count - 1, 0)))

    @property
    def error(self) -> np.ndarray:
        """The standard error of the mean."""
        return ratio(self.std, np.sqrt(self.count))


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> np.ndarray:
    """A quotient that is NaN where there is nothing to divide by."""
    below = np.asarray(denominator, float)
    return np.asarray(numerator, float) / np.where(below == 0, np.nan, below)
