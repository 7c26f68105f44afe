"""Power spectra of full, masked and partial skies, by the MASTER method (Hivon et al. 2002)."""

import math

import ducc0
import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.resources import threads
from cmbnet.sphere.spectra_window import PureWindow, eth_squared, scalar_window
from cmbnet.sphere.transforms import alm_ell, analysis, lmax_of

_GUARD_BINS = 3
"""Bins beyond lmax that are solved for and dropped, so that the power there doesn't land in the last ones."""


def cross_spectrum(alm_a: np.ndarray, alm_b: np.ndarray) -> np.ndarray:
    """(..., ℓ) from two sets of (..., alm) coefficients, with no correction for a mask."""
    lmax = lmax_of(alm_a)
    products = alm_a.real * alm_b.real + alm_a.imag * alm_b.imag
    products[..., lmax + 1 :] *= 2
    sums = [np.bincount(alm_ell(lmax), row) for row in products.reshape(-1, products.shape[-1])]
    return np.reshape(sums, (*products.shape[:-1], lmax + 1)) / (2 * np.arange(lmax + 1) + 1)


class SpectrumEstimator:
    """C_ℓ in µK² with the beam left in: TT for spin 0; EE and BB for spin 2.

    On the full sky every ℓ from 2 is a bin. With a mask, bins are as wide as its area requires, the boolean mask is
    apodized here, mode coupling is undone and B modes are purified. `lmax` is 2.5 Nside by default, the limit of
    HEALPix's accuracy near the poles.
    """

    ell: np.ndarray
    """The centre of each bin, where ℓ(ℓ + 1) has its mean."""
    edges: np.ndarray
    """Bin i holds edges[i] <= ℓ < edges[i + 1]."""
    modes: np.ndarray
    """Independent modes in each bin: a spectrum's cosmic variance is 2 C² / modes."""
    window: np.ndarray | None
    """The apodized mask."""

    def __init__(
        self,
        nside: int,
        *,
        mask: np.ndarray | None = None,
        spin: int = 0,
        lmax: int | None = None,
        bin_width: int | None = None,
    ) -> None:
        self.nside, self.spin = nside, spin
        self.lmax = 5 * nside // 2 if lmax is None else lmax
        _check(nside, mask, spin, self.lmax, bin_width)
        self._stokes = 2 if spin else 1
        self._mask = None if mask is None or mask.all() else mask
        self._pure = PureWindow(self._mask) if spin and self._mask is not None else None
        if self._mask is None:
            self.window, sky_fraction = None, 1.0
        else:
            self.window = self._pure.values if self._pure else scalar_window(self._mask)
            squared = self.window.astype(float) ** 2
            sky_fraction = squared.mean() ** 2 / np.mean(squared**2)
        width = bin_width or (1 if self._mask is None else math.ceil(8 / math.sqrt(sky_fraction)))
        # The last bin takes the remainder, since a narrow one couldn't be decoupled.
        self.edges = np.append(2 + width * np.arange(max(1, (self.lmax - 1) // width)), self.lmax + 1)
        guards = self.lmax + 1 + width * np.arange(1, 1 + (0 if self._mask is None else _GUARD_BINS))
        edges = np.append(self.edges, guards[guards <= 3 * nside])
        self._analysed = int(edges[-1] - 1)
        self.modes = np.diff(self.edges**2) * sky_fraction
        self._prepare(edges)

    def alm(self, maps: np.ndarray) -> np.ndarray:
        """The coefficients that `cross` takes, from (stokes, pixel) maps. Masked pixels may hold anything."""
        if maps.shape != (self._stokes, 12 * self.nside**2):
            raise CmbnetError(
                f"spin-{self.spin} spectra at Nside {self.nside} need maps of shape "
                f"{(self._stokes, 12 * self.nside**2)}, not {maps.shape}"
            )
        maps = (maps if self._mask is None else np.where(self._mask, maps, 0)).astype(np.float32, copy=False)
        if not np.isfinite(maps).all():
            raise CmbnetError("the map has NaN or infinite pixels outside the mask: mask them to take its spectrum")
        if self.window is None:
            return analysis(maps, self._analysed, iterations=1)
        alm = analysis(maps * self.window, self._analysed)
        if self._pure:
            alm[1] = self._pure.purify(maps, alm[1])
        return alm

    def cross(self, alm_a: np.ndarray, alm_b: np.ndarray) -> np.ndarray:
        """(stokes, bin): the cross-spectrum of two results of `alm`, or the auto-spectrum of one given twice."""
        return (self._decouple @ cross_spectrum(alm_a, alm_b).ravel()).reshape(self._stokes, -1)

    def bin(self, cl: np.ndarray) -> np.ndarray:
        """(stokes, bin): the mean of `cross` for skies whose spectrum is `cl`, (stokes, ℓ) or (ℓ,) from ℓ = 0.

        A mask mixes in power from above `lmax`, so give `cl` to 3 Nside - 1. A shorter one keeps its last value.
        """
        ell = np.minimum(np.arange(self._response.shape[1] // self._stokes), cl.shape[-1] - 1)
        full = np.broadcast_to(cl[..., ell], (self._stokes, ell.size))
        return (self._response @ full.ravel()).reshape(self._stokes, -1)

    def _prepare(self, edges: np.ndarray) -> None:
        """Set the matrices from pseudo-spectra and from true spectra to bins, in which ℓ(ℓ + 1) C_ℓ is taken as flat."""
        from scipy import sparse

        ell = np.arange(3 * self.nside)
        member = np.arange(2, edges[-1])
        index = np.searchsorted(edges, member, side="right") - 1
        weight = member * (member + 1.0)
        total, count = np.bincount(index, weight), np.diff(edges)
        self.ell = (np.sqrt(total / count + 0.25) - 0.5)[: self.edges.size - 1]

        def per_stokes(values: np.ndarray, n_ell: int) -> "sparse.csr_array":
            block = sparse.csr_array((values, (index, member)), shape=(count.size, n_ell))
            return sparse.block_diag([block] * self._stokes, format="csr")

        average = per_stokes(weight / total[index], self._analysed + 1)
        if self.window is None:
            self._decouple = self._response = average
            return
        shape = per_stokes((total / count)[index] / weight, ell.size).T
        binned = average @ self._coupling(self.window)
        wanted = np.tile(np.arange(count.size) < self.ell.size, self._stokes)
        inverse = np.linalg.inv(binned @ shape)[wanted]
        self._decouple, self._response = inverse @ average, inverse @ binned

    def _coupling(self, window: np.ndarray) -> np.ndarray:
        """The mean pseudo-spectra per unit of each true C_ℓ up to 3 Nside - 1."""
        ell = np.arange(3 * self.nside)
        alm = self._pure.alm if self._pure else analysis(window[None], int(ell[-1]))
        kinds = (0, 4) if self._pure else (0,)
        matrices = np.empty((2 * len(kinds) - 1, self._analysed + 1, ell.size))
        spectrum = np.repeat(cross_spectrum(alm, alm), len(kinds), axis=0)
        ducc0.misc.experimental.coupling_matrix_rect(spectrum, kinds, matrices, nthreads=threads())
        matrices *= 2 * ell + 1
        if not self._pure:
            return matrices[0]
        # Pure B is a scalar field's pseudo-spectrum, scaled by ð² (Smith & Zaldarriaga 2007).
        scalar, same, swapped = matrices
        scale = eth_squared(ell) ** 2
        pure = scalar * scale / np.maximum(scale[: self._analysed + 1, None], 1)
        return np.block([[same, swapped], [np.zeros_like(pure), pure]])


def _check(nside: int, mask: np.ndarray | None, spin: int, lmax: int, bin_width: int | None) -> None:
    if spin not in (0, 2):
        raise CmbnetError(f"spin is {spin}: use 0 for T or 2 for Q and U")
    if not 2 <= lmax < 3 * nside:
        raise CmbnetError(f"lmax is {lmax}: at Nside {nside} choose one from 2 to {3 * nside - 1}")
    if bin_width is not None and bin_width < 1:
        raise CmbnetError(f"bin_width is {bin_width}: choose 1 or more")
    if mask is not None and (mask.dtype != bool or mask.shape != (12 * nside**2,) or not mask.any()):
        raise CmbnetError(f"the mask must be a boolean map at Nside {nside} that keeps some pixels")
