"""Binned spectra through one window, decoupled by the MASTER method (Hivon et al. 2002)."""

import ducc0
import numpy as np

from cmbnet.resources import threads
from cmbnet.sphere.spectra_window import PureWindow, eth_squared, scalar_window
from cmbnet.sphere.transforms import alm_ell, analysis, lmax_of

_GUARD_BINS = 3
"""Bins beyond the last that are solved for and dropped, so that the power there doesn't land in those reported."""


def cross_spectrum(alm_a: np.ndarray, alm_b: np.ndarray) -> np.ndarray:
    """(..., ℓ) from two sets of (..., alm) coefficients, with no correction for a mask."""
    lmax = lmax_of(alm_a)
    products = alm_a.real * alm_b.real + alm_a.imag * alm_b.imag
    products[..., lmax + 1 :] *= 2
    sums = [np.bincount(alm_ell(lmax), row) for row in products.reshape(-1, products.shape[-1])]
    return np.reshape(sums, (*products.shape[:-1], lmax + 1)) / (2 * np.arange(lmax + 1) + 1)


class Window:
    """The full sky, or a boolean mask apodized for T or for pure B modes."""

    def __init__(self, nside: int, mask: np.ndarray | None, spin: int) -> None:
        self.nside, self.stokes = nside, 2 if spin else 1
        self._pure = PureWindow(mask) if spin and mask is not None else None
        self.values = None if mask is None else self._pure.values if self._pure else scalar_window(mask)
        squared = np.ones(1) if self.values is None else self.values.astype(float) ** 2
        self.sky_fraction = float(squared.mean() ** 2 / np.mean(squared**2))

    def alm(self, maps: np.ndarray, lmax: int) -> np.ndarray:
        """The coefficients of the windowed maps."""
        if self.values is None:
            return analysis(maps, lmax, iterations=1)
        alm = analysis(maps * self.values, lmax)
        if self._pure:
            alm[1] = self._pure.purify(maps, alm[1])
        return alm

    def coupling(self, lmax: int) -> np.ndarray:
        """On a cut sky, the mean pseudo-spectra to `lmax` per unit of each true C_ℓ up to 3 Nside - 1."""
        assert self.values is not None
        ell = np.arange(3 * self.nside)
        alm = self._pure.alm if self._pure else analysis(self.values[None], int(ell[-1]))
        kinds = (0, 4) if self._pure else (0,)
        matrices = np.empty((2 * len(kinds) - 1, lmax + 1, ell.size))
        spectrum = np.repeat(cross_spectrum(alm, alm), len(kinds), axis=0)
        ducc0.misc.experimental.coupling_matrix_rect(spectrum, kinds, matrices, nthreads=threads())
        matrices *= 2 * ell + 1
        if not self._pure:
            return matrices[0]
        # Pure B is a scalar field's pseudo-spectrum, scaled by ð² (Smith & Zaldarriaga 2007).
        scalar, same, swapped = matrices
        scale = eth_squared(ell) ** 2
        pure = scalar * scale / np.maximum(scale[: lmax + 1, None], 1)
        return np.block([[same, swapped], [np.zeros_like(pure), pure]])


class Bins:
    """The bins between `edges` from number `first` on, with ℓ(ℓ + 1) C_ℓ taken as flat in each."""

    def __init__(self, window: Window, edges: np.ndarray, first: int = 0) -> None:
        from scipy import sparse

        self.window, stokes, n_ell = window, window.stokes, 3 * window.nside
        reported = slice(first, edges.size - 1)
        self.modes = np.diff(edges**2)[reported] * window.sky_fraction
        if window.values is not None:
            guards = edges[-1] + (edges[1] - edges[0]) * np.arange(1, _GUARD_BINS + 1)
            edges = np.append(edges, guards[guards <= n_ell])
        self.lmax = int(edges[-1] - 1)
        ell, count = np.arange(2, edges[-1]), np.diff(edges)
        index = np.repeat(np.arange(count.size), count)
        weight = ell * (ell + 1.0)
        total = np.bincount(index, weight)
        self.ell = np.sqrt(total / count + 0.25)[reported] - 0.5

        def per_stokes(values: np.ndarray, length: int) -> sparse.csr_array:
            block = sparse.csr_array((values, (index, ell)), shape=(count.size, length))
            return sparse.block_diag([block] * stokes, format="csr")

        average = per_stokes(weight / total[index], self.lmax + 1)
        if window.values is None:
            self._decouple, self._response = average, per_stokes(weight / total[index], n_ell)
            return
        binned = average @ window.coupling(self.lmax)
        inverse = np.linalg.inv(binned @ per_stokes((total / count)[index] / weight, n_ell).T)
        inverse = inverse.reshape(stokes, count.size, -1)[:, reported].reshape(-1, len(inverse))
        self._decouple, self._response = inverse @ average, inverse @ binned

    def decouple(self, pseudo: np.ndarray) -> np.ndarray:
        """(stokes, bin) from pseudo-spectra (stokes, ℓ) that reach `lmax`."""
        return (self._decouple @ pseudo[:, : self.lmax + 1].ravel()).reshape(len(pseudo), -1)

    def expect(self, cl: np.ndarray) -> np.ndarray:
        """(stokes, bin) from true spectra (stokes, 3 Nside)."""
        return (self._response @ cl.ravel()).reshape(len(cl), -1)
