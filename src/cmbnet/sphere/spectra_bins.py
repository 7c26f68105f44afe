"""Binned spectra through one window, decoupled by the MASTER method (Hivon et al. 2002)."""

import ducc0
import numpy as np

from cmbnet.resources import threads
from cmbnet.sphere.offsets import Offsets
from cmbnet.sphere.spectra_window import Edge, PureWindow, eth_squared, scalar_window
from cmbnet.sphere.transforms import alm_ell, analysis, filter_alm, lmax_of, nside_of, synthesis, truncate_alm

_GUARD_BINS = 3
"""Bins beyond the last that are solved for and dropped, so that the power there doesn't land in those reported."""
_OFFSETS_LMAX, _OFFSETS_NSIDE = 47, 32
"""The scales on which removing the monopole and dipole from a cut sky removes some of the sky's own power."""


def cross_spectrum(alm_a: np.ndarray, alm_b: np.ndarray) -> np.ndarray:
    """(..., ℓ) from two sets of (..., alm) coefficients, with no correction for a mask."""
    lmax = lmax_of(alm_a)
    products = alm_a.real * alm_b.real + alm_a.imag * alm_b.imag
    products[..., lmax + 1 :] *= 2
    sums = [np.bincount(alm_ell(lmax), row) for row in products.reshape(-1, products.shape[-1])]
    return np.reshape(sums, (*products.shape[:-1], lmax + 1)) / (2 * np.arange(lmax + 1) + 1)


class Window:
    """The full sky, or a boolean mask apodized for T or for pure B modes. T loses its monopole and dipole there."""

    def __init__(
        self,
        nside: int,
        mask: np.ndarray | None,
        spin: int,
        weights: np.ndarray | None = None,
        edge_deg: Edge | None = None,
    ) -> None:
        self.nside, self.stokes = nside, 2 if spin else 1
        self._pure = PureWindow(mask, weights, edge_deg) if spin and mask is not None else None
        self.values = None if mask is None else self._pure.values if self._pure else scalar_window(mask)
        if self.values is not None and weights is not None and not spin:
            self.values = (self.values * weights).astype(np.float32)
        self._offsets = None if spin else Offsets(np.ones(12 * nside**2, bool) if mask is None else mask)
        squared = np.ones(1) if self.values is None else self.values.astype(float) ** 2
        self.sky_fraction = float(squared.mean() ** 2 / np.mean(squared**2))

    def alm(self, maps: np.ndarray, lmax: int) -> np.ndarray:
        """The coefficients of the windowed maps."""
        maps = self._offsets.remove(maps) if self._offsets else maps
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
        if self._offsets:
            change = _offsets_coupling(self._offsets, self.values, spectrum[0, : lmax + 1])
            matrices[0, :, : change.shape[1]] += change
            return matrices[0]
        # Pure B is a scalar field's pseudo-spectrum, scaled by ð² (Smith & Zaldarriaga 2007).
        scalar, same, swapped = matrices
        scale = eth_squared(ell) ** 2
        pure = scalar * scale / np.maximum(scale[: lmax + 1, None], 1)
        return np.block([[same, swapped], [np.zeros_like(pure), pure]])


def _offsets_coupling(offsets: Offsets, window: np.ndarray, window_cl: np.ndarray) -> np.ndarray:
    """(ℓ, low true ℓ): how removing the offsets changes the coupling matrix, as in Elsner et al. 2017 (1609.03577).

    The pseudo-spectrum gains that of the fit, and loses twice the fit's cross-spectrum with the sky.
    """
    nside, templates, low = nside_of(window), offsets.templates(), min(_OFFSETS_LMAX, window_cl.size - 1)
    modes = 2 * np.arange(low + 1) + 1
    fitted = analysis(templates[:, None], low) * window.size / (4 * np.pi)
    windowed = analysis(templates[:, None] * window, low)
    fit_covariance = cross_spectrum(fitted[:, None], fitted).reshape(-1, low + 1) * modes
    change = cross_spectrum(windowed[:, None], windowed).reshape(-1, low + 1).T @ fit_covariance
    window_alm = analysis(window[None], min(2 * low, 3 * nside - 1))
    coarse, each_ell = synthesis(window_alm, _OFFSETS_NSIDE)[0], np.eye(low + 1)[:, None]
    for pair in zip(windowed, fitted, strict=True):
        left, right = (synthesis(filter_alm(alm, each_ell), _OFFSETS_NSIDE)[:, 0] for alm in pair)
        change -= 2 * (left * coarse) @ right.T * (4 * np.pi / coarse.size) / modes[:, None]
    # Large scales reach the higher ℓ as the window's own spectrum, times their variance along its edge.
    edge = np.square(window - synthesis(truncate_alm(window_alm, low), nside)[0])
    on_edge = templates * edge / edge.sum()
    shared = cross_spectrum(analysis(on_edge[:, None], low), fitted).sum(axis=(0, 1)) * window.size / (4 * np.pi)
    variance = (on_edge @ templates.T).ravel() @ fit_covariance - 2 * shared * modes
    return np.vstack([change, np.outer(window_cl[low + 1 :], variance)])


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

    def decoupling(self) -> np.ndarray:
        """(stokes, bin, ℓ): what `decouple` takes from each field's own pseudo-spectrum."""
        dense = self._decouple if isinstance(self._decouple, np.ndarray) else self._decouple.toarray()
        return np.einsum("sbsl->sbl", dense.reshape(self.window.stokes, self.ell.size, self.window.stokes, -1))

    def windows(self) -> np.ndarray:
        """(stokes, bin, stokes, ℓ): each bin's mean per unit of each true C_ℓ up to 3 Nside - 1."""
        dense = self._response if isinstance(self._response, np.ndarray) else self._response.toarray()
        return dense.reshape(self.window.stokes, self.ell.size, self.window.stokes, -1)

    def expect(self, cl: np.ndarray) -> np.ndarray:
        """(stokes, bin) from true spectra (stokes, 3 Nside)."""
        return (self._response @ cl.ravel()).reshape(len(cl), -1)
