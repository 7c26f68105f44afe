"""One spectrum in bins, with all that a likelihood needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import block_diag


def flat_dl(lmax: int) -> np.ndarray:
    """The C_ℓ from ℓ = 0 whose D_ℓ is one."""
    ell = np.arange(lmax + 1)
    return 2 * np.pi * (ell >= 2) / (ell * (ell + 1.0)).clip(1)


@dataclass(frozen=True, eq=False)
class Bandpowers:
    """D_ℓ = ℓ(ℓ + 1) C_ℓ / 2π in µK², free of mask, beam and noise bias. Bin i is edges[i] ≤ ℓ < edges[i + 1]."""

    edges: np.ndarray
    dl: np.ndarray
    covariance: np.ndarray
    windows: np.ndarray
    """(bin, ℓ from 0): the mean of `dl` is this times the true C_ℓ."""

    @property
    def ell(self) -> np.ndarray:
        """The bins' centres."""
        return (self.edges[:-1] + self.edges[1:] - 1) / 2

    @property
    def sigma(self) -> np.ndarray:
        return np.sqrt(self.covariance.diagonal())

    def expected(self, cl: np.ndarray) -> np.ndarray:
        """The mean of `dl` for a C_ℓ from ℓ = 0 that is at least as long as the windows."""
        return self.windows @ cl[: self.windows.shape[1]]

    def plain(self) -> dict[str, Any]:
        values = {"ell": self.ell, "edges": self.edges, "dl_uk2": self.dl, "sigma_uk2": self.sigma}
        return {key: value.tolist() for key, value in values.items()}


def joined(ranges: Sequence[Bandpowers]) -> Bandpowers:
    """Adjoining ranges of ℓ as one. They are taken as independent, which leaves out one pair of neighbours each."""
    length = max(each.windows.shape[1] for each in ranges)
    return Bandpowers(
        np.concatenate([ranges[0].edges[:1], *(each.edges[1:] for each in ranges)]),
        np.concatenate([each.dl for each in ranges]),
        block_diag(*(each.covariance for each in ranges)),
        np.concatenate([np.pad(each.windows, ((0, 0), (0, length - each.windows.shape[1]))) for each in ranges]),
    )
