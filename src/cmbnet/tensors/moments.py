"""Maps of what dust and synchrotron leave where their spectra differ from the mean ones.

To first order that is each foreground's own Q and U times a scalar field, such as the change in its index (Chluba et
al. 2017). The foreground is bright and well known, and the field is smooth. So a Wiener filter of the field takes far
less noise than nulling the moment's spectrum would, in each mode of Q and U.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np

from cmbnet.sphere.ordering import regrade
from cmbnet.sphere.transforms import alm_ell, analysis, filter_alm, synthesis, white_alm
from cmbnet.tensors.footprint import NSIDE

_LMAX = 143
_SLOPE, _FLAT_BELOW = -2.6, 2.0  # of each field's C_ℓ
_AVERSE_FROM = 35.0  # in ℓ. Few modes lie below, so noise there doesn't average down
_LARGEST_LMAX, _COARSE_NSIDE, _NOISE_PATTERNS = 7, 16, 48
_MOST_STEPS, _TOLERANCE, _ROUGH = 60, 1e-5, 3e-4


@dataclass(frozen=True, eq=False)
class MomentFilter:
    """For channels that hold the sum over moments of a spectrum times a field times a carrier, and unit noise."""

    carriers: np.ndarray
    """(moment, Q or U, pixel): the foreground that each field multiplies."""
    overlaps: np.ndarray
    """(moment, moment): the scalar products of the spectra."""
    weights: np.ndarray
    """(pixel,): the inverse of the noise's relative variance, which is zero in the cut."""
    rms: np.ndarray
    """(moment,): that of each field's prior."""
    aversion: float = 1.0
    """How many times as much a residual counts as noise does, on small scales. On the largest they count alike."""

    def __call__(self, projections: np.ndarray) -> np.ndarray:
        """(moment, Q or U, pixel): each field times its carrier, from maps of the channels along each spectrum."""
        return self._fields(self._solved(self._gradient(projections)))[:, None] * self.carriers

    def measured(self, total: np.ndarray, noise: np.ndarray, groups: np.ndarray) -> Self:
        """The filter whose `rms` are those that the projections show. Moments of one group keep their ratios.

        The same filter on noise alone tells how much of the solution's power is noise, and how much of a field that
        follows the prior would get through.
        """
        gradient = self._gradient(noise)
        signal, false = self._solved(self._gradient(total), _ROUGH), self._solved(gradient, _ROUGH)
        pairs = (signal, signal), (false, false), (false, gradient)
        found, noisy, passed = (np.bincount(groups, _products(*pair)) for pair in pairs)
        # One more mode that is as expected keeps a field that hardly gets through at its prior.
        ratio = ((found - noisy).clip(0) + 1) / ((passed - noisy).clip(0) + 1)
        return replace(self, rms=self.rms * np.sqrt(ratio[groups]))

    def drawn(self, rng: np.random.Generator) -> np.ndarray:
        """(moment, Q or U, pixel): fields from the prior, times their carriers."""
        return self._fields(white_alm(_LMAX, rng, shape=(len(self.rms), 1)))[:, None] * self.carriers

    def largest_noise(self, amounts: np.ndarray) -> np.ndarray:
        """(pattern, Q or U, pixel), whose outer products sum to the noise's covariance in a sum of the results.

        Only the fields' largest scales are in it. There the filter passes all that the channels can tell at all, so
        a few patterns hold most of the noise, and no spectrum describes it.
        """
        ell, harmonics = _largest_harmonics()
        coarse, size = regrade(harmonics, _COARSE_NSIDE), len(amounts) * ell.size
        products = regrade(self._crossed * (self.weights > 0), _COARSE_NSIDE), regrade(self._local, _COARSE_NSIDE)
        power, fisher = (
            np.einsum("ap,klp,bp->kalb", coarse, each, coarse, optimize=True).reshape(size, size) for each in products
        )
        root = self._root[:, 0, ell].ravel()
        passed, axes = np.linalg.eigh(fisher * np.outer(root, root) * 4 * np.pi / coarse.shape[1])
        noise = (root * amounts.repeat(ell.size))[:, None] * axes * np.sqrt(passed.clip(0)) / (1 + passed)
        strongest = noise @ np.linalg.eigh(noise.T @ power @ noise)[1][:, -_NOISE_PATTERNS:]
        fields = strongest.T.reshape(-1, len(amounts), ell.size).astype(np.float32) @ harmonics
        return np.einsum("nkp,kip->nip", fields, self.carriers)

    @property
    def _crossed(self) -> np.ndarray:
        return np.einsum("kip,lip->klp", self.carriers, self.carriers)

    @property
    def _local(self) -> np.ndarray:
        """(moment, moment, pixel): the information on the fields, per steradian."""
        return (self.overlaps[..., None] * self._crossed * self.weights).astype(np.float32)

    @property
    def _root(self) -> np.ndarray:
        """(moment, 1, ℓ): the prior's √C_ℓ."""
        ell = np.arange(_LMAX + 1)
        cl = (ell + _FLAT_BELOW) ** _SLOPE
        aversion = 1 + (self.aversion - 1) * ell**2 / (ell**2 + _AVERSE_FROM**2)
        return self.rms[:, None, None] * np.sqrt(4 * np.pi * aversion * cl / ((2 * ell + 1) @ cl))

    def _fields(self, white: np.ndarray) -> np.ndarray:
        return synthesis(filter_alm(white, self._root), NSIDE)[:, 0]

    def _adjoint(self, maps: np.ndarray) -> np.ndarray:
        return filter_alm(analysis(maps[:, None].astype(np.float32), _LMAX), self._root)

    def _gradient(self, projections: np.ndarray) -> np.ndarray:
        return self._adjoint((projections * self.carriers).sum(axis=1) * self.weights)

    def _solved(self, gradient: np.ndarray, tolerance: float = _TOLERANCE) -> np.ndarray:
        """The likeliest fields in units of their prior, by conjugate gradients."""
        root, local = self._root[:, 0].T, self._local
        typical = np.eye(len(local)) + local.mean(axis=-1) * root[:, :, None] * root[:, None]
        preconditioner = np.linalg.inv(typical).astype(np.float32)[alm_ell(_LMAX)].T.copy()
        solution, left, direction, size, first = 0 * gradient, gradient, 0 * gradient, np.inf, 0.0
        for _ in range(_MOST_STEPS):
            eased = (preconditioner * left[:, 0]).sum(axis=1, keepdims=True)
            previous, size = size, float(_products(left, eased).sum())
            if size <= tolerance * (first := first or size):
                break
            direction = eased + size / previous * direction
            image = direction + self._adjoint((local * self._fields(direction)).sum(axis=1))
            step = size / float(_products(direction, image).sum())
            solution, left = solution + step * direction, left - step * image
        return solution


@cache
def _largest_harmonics() -> tuple[np.ndarray, np.ndarray]:
    """The ℓ of each real harmonic up to `_LARGEST_LMAX`, and their (harmonic, pixel) maps."""
    ell = alm_ell(_LARGEST_LMAX)
    axial, others = np.split(np.eye(ell.size, dtype=np.complex64), [_LARGEST_LMAX + 1])
    alm = np.concatenate([axial, others * 0.5**0.5, others * 0.5**0.5 * 1j])
    return np.r_[ell, ell[_LARGEST_LMAX + 1 :]], synthesis(alm[:, None], NSIDE)[:, 0]


def _products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(moment,): scalar products of (moment, 1, alm), in which each m > 0 stands for -m too."""
    products = (first.conj() * second).real[:, 0]
    return 2 * products.sum(axis=-1, dtype=float) - products[:, : _LMAX + 1].sum(axis=-1, dtype=float)
