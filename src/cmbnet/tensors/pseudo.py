"""EE and pure BB from the cross-spectrum of two halves, with their window functions and covariance."""

import ducc0
import numpy as np

from cmbnet.resources import threads
from cmbnet.sphere.spectra_bins import Bins, cross_spectrum
from cmbnet.sphere.transforms import analysis
from cmbnet.tensors.bandpowers import Bandpowers, flat_dl


class PseudoSpectra:
    """D_ℓ in µK², (EE or BB, bin), in the `bins` from number `first` on, of maps with this `beam`.

    `edges` are those bins', and `variance` is the noise's pattern on the sky. Spectra that are passed in are C_ℓ with
    no beam, up to 3 Nside - 1.
    """

    def __init__(self, bins: Bins, edges: np.ndarray, first: int, beam: np.ndarray, variance: np.ndarray) -> None:
        window = bins.window
        assert window.values is not None
        self.edges, self._bins, self._first, self._weight = edges[first:], bins, first, window.values.astype(float) ** 2
        raw = bins.windows()[:, first:] * beam**2
        self._to_dl = 1 / np.einsum("sbsl,l->sb", raw, flat_dl(beam.size - 1))
        self.windows = raw * self._to_dl[..., None, None]
        """(EE or BB, bin, EE or BB, ℓ): each bandpower's mean per unit of each C_ℓ."""
        self._decoupling = bins.decoupling()[:, first:] * self._to_dl[..., None]
        coupling = window.coupling(bins.lmax).reshape(2, bins.lmax + 1, 2, -1) / self._weight.mean()
        self._smoothing = np.einsum("slsm->slm", coupling) * beam**2
        self._variance = variance
        self._kernels: dict[PseudoSpectra, np.ndarray] = {}

    def dl(self, first: np.ndarray, second: np.ndarray | None = None) -> np.ndarray:
        """The spectrum of a (Q or U, pixel) map, or its cross-spectrum with another."""
        alm = [self._bins.window.alm(maps, self._bins.lmax) for maps in (first, second) if maps is not None]
        return self.as_dl(self._bins.decouple(cross_spectrum(alm[0], alm[-1])))

    def as_dl(self, cl: np.ndarray) -> np.ndarray:
        """From C_ℓ in all the bins, with the beam left in."""
        return cl[:, self._first :] * self._to_dl

    def mean_of(self, pattern: np.ndarray) -> float:
        """How much these bandpowers see of a power that varies over the sky like `pattern`."""
        return float(np.average(pattern, weights=self._weight))

    def covariance(
        self, field: int, signal: np.ndarray, noise: np.ndarray, other: PseudoSpectra | None = None
    ) -> np.ndarray:
        """(bin, bin) of the halves' EE (0) or BB (1), or with that through an `other` window with the same bins.

        `noise` is that of the halves' mean at a `variance` of one. This is the improved narrow-kernel approximation
        (Nicola et al. 2021, arXiv:2010.09717).
        """
        other = other or self
        s, n = (np.sqrt(self._smoothing[field] @ cl * (other._smoothing[field] @ cl)) for cl in (signal, noise))
        ss, sn, nn = self._kernels_with(other)
        pseudo = 2 * np.outer(s, s) * ss + 2 * (np.outer(s, n) + np.outer(n, s)) * sn + 4 * np.outer(n, n) * nn
        return self._decoupling[field] @ pseudo @ other._decoupling[field].T

    def bandpowers(self, field: int, dl: np.ndarray, signals: np.ndarray, noise: np.ndarray) -> Bandpowers:
        """One field of `dl`, with the errors that (EE or BB, ℓ) `signals` and `noise` give it."""
        own, other = self.windows[field, :, field], self.windows[field, :, 1 - field]
        covariance = self.covariance(field, signals[field], noise)
        return Bandpowers(self.edges, dl[field] - other @ signals[1 - field], covariance, own)

    def _kernels_with(self, other: PseudoSpectra) -> np.ndarray:
        """(3, ℓ, ℓ): the coupling by the two windows' product, for signal × signal, signal × noise, noise × noise."""
        if other not in self._kernels:
            product, size = np.sqrt(self._weight * other._weight), self._bins.lmax + 1
            windows = np.stack([product, product * self._variance])[:, None]
            plain, noisy = analysis(windows, self.windows.shape[-1] - 1)[:, 0]
            spectra = cross_spectrum(np.stack([plain, plain, noisy]), np.stack([plain, noisy, noisy]))
            self._kernels[other] = kernels = np.empty((3, size, size))
            ducc0.misc.experimental.coupling_matrix_rect(spectra, (0, 0, 0), kernels, nthreads=threads())
        return self._kernels[other]
