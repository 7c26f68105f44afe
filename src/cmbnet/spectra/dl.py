"""D_ℓ = ℓ(ℓ + 1) C_ℓ / 2π of maps that share a beam."""

import numpy as np
from numpy.typing import ArrayLike

from cmbnet.sphere.spectra import SpectrumEstimator

FAINTEST_BEAM = 0.05
"""Spectra stop where the beam falls below this, beyond which dividing by it mostly shows noise."""


class DlEstimator:
    """Band powers in µK², (stokes, bin), corrected for the mask and the beam.

    `beam` is B_ℓ from ℓ = 0 to 3 Nside - 1, times the pixel window if the maps carry one. Bins end at `lmax`, which is
    2.5 Nside by default, or sooner where the beam has faded. The beam varies across a bin, so its correction depends on
    the spectrum's `shape` there: C_ℓ from ℓ = 0, (stokes, ℓ) or (ℓ,), with a flat D_ℓ by default.
    """

    def __init__(
        self,
        nside: int,
        beam: np.ndarray,
        *,
        mask: ArrayLike | None = None,
        spin: int = 0,
        lmax: int | None = None,
        shape: np.ndarray | None = None,
        bin_width: int | None = None,
        weights: np.ndarray | None = None,
    ) -> None:
        lmax = min(lmax or 5 * nside // 2, max(2, int(np.flatnonzero(beam >= FAINTEST_BEAM)[-1])))
        self._estimator = SpectrumEstimator(
            nside, mask=mask, spin=spin, lmax=lmax, bin_width=bin_width, weights=weights
        )
        self.ell, self.edges, self.modes = self._estimator.ell, self._estimator.edges, self._estimator.modes
        if shape is None:
            ell = np.arange(beam.size)
            shape = (ell >= 2) / np.maximum(ell * (ell + 1.0), 1)
        self._to_dl = self.expected(shape) / self._estimator.bin(shape * beam**2)

    def alm(self, maps: np.ndarray) -> np.ndarray:
        """What `dl` takes, which is linear in the (stokes, pixel) maps. They need data wherever the mask keeps them."""
        return self._estimator.transform(maps)

    def dl(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The cross-spectrum of two results of `alm`, or the auto-spectrum of one given twice."""
        return self._estimator.cross(first, second) * self._to_dl

    def expected(self, cl: np.ndarray) -> np.ndarray:
        """A theory's C_ℓ, from ℓ = 0 and with no beam, as D_ℓ in these bins."""
        return self.ell * (self.ell + 1) / (2 * np.pi) * self._estimator.bin(cl)
