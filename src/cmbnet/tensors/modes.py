"""The largest scales of Q and U on a cut sky, as a few hundred numbers whose covariance is known exactly.

Each is the map summed against a harmonic of low ℓ times the mask. Combinations of those that hardly respond to the
CMB's E modes are the B modes (Lewis, Challinor & Turok 2002, astro-ph/0106536). As E's actual spectrum decides which
they are, far fewer are lost than if no E mode at all could enter.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg

from cmbnet.cutsky.harmonics import from_alm, mode_numbers, to_alm
from cmbnet.sphere.ordering import regrade
from cmbnet.sphere.transforms import analysis, synthesis

NSIDE, LMAX = 32, 72
"""Of the weights, and of the sky that the modes respond to."""
SPLIT = 26
"""The modes serve below this ℓ."""
ELL = mode_numbers(LMAX)[0]
_BASIS_LMAX = 31
_LEAST_WEIGHT = 1e-3  # a combination of harmonics with less of its square inside the mask is lost in the cut
_MOST_LEAKED_UK2 = 6e-6  # of E into any B mode: about what lensing, noise and residuals give it
_BATCH = 64


def roll_off(start: int, end: int, lmax: int) -> np.ndarray:
    """A filter from ℓ = 0 to `lmax` that is one up to `start`, and falls smoothly to zero at `end`."""
    return np.cos(np.pi / 2 * np.clip((np.arange(lmax + 1) - start) / (end - start), 0, 1)) ** 2


@dataclass(frozen=True, eq=False)
class Modes:
    """Orthonormal linear statistics of a polarized sky."""

    response: np.ndarray
    """(mode, E or B, real harmonic)."""

    def __len__(self) -> int:
        return len(self.response)

    def measure(self, alm: np.ndarray) -> np.ndarray:
        """(..., mode) from the (..., E or B, alm) of a sky with no beam, which may be anything in the cut."""
        harmonics = from_alm(alm, LMAX).astype(np.float32)
        return (harmonics.reshape(*alm.shape[:-2], -1) @ self.response.reshape(-1, 2 * ELL.size).T).astype(float)

    def covariance(self, ee: np.ndarray | None, bb: np.ndarray | None) -> np.ndarray:
        """(mode, mode) for a sky with these C_ℓ, which aren't negative. None is no power."""
        total = np.zeros((len(self), len(self)))
        for part, cl in enumerate((ee, bb)):
            if cl is not None:
                scaled = self.response[:, part] * np.sqrt(cl[ELL], dtype=np.float32)
                total += scaled @ scaled.T
        return total

    def modulated(self, pattern: np.ndarray) -> Self:
        """The response to a field whose local variance has this pattern: (pixel,), or (2, 2, pixel) in Q and U."""
        pattern = regrade(pattern if pattern.ndim == 3 else np.eye(2)[..., None] * pattern, NSIDE)
        values, vectors = np.linalg.eigh(np.moveaxis(pattern, -1, 0))
        root = np.einsum("pik,pk,pjk->ijp", vectors, np.sqrt(values.clip(0)), vectors)
        return type(self)(_times(self.response, root))

    def combined(self, vectors: np.ndarray) -> Self:
        """The combinations that the columns of `vectors` give."""
        return type(self)(np.tensordot(vectors.T.astype(np.float32), self.response, 1))

    def between(self, lmin: int, end: int) -> Self:
        """The combinations whose typical multipole is at least `lmin` and below `end`, from the lowest up."""
        logarithm = np.log(np.arange(LMAX + 1).clip(1))
        values, vectors = linalg.eigh(self.covariance(logarithm, logarithm), driver="evd")
        return self.combined(vectors[:, (values > np.log(lmin - 0.5)) & (values < np.log(end - 0.5))])


def cut_sky_modes(weights: np.ndarray) -> Modes:
    """All that a sky with these weights, which are at most 1, shows of E and B on large scales."""
    count = mode_numbers(_BASIS_LMAX)[0].size
    harmonics = np.zeros((count, 2, ELL.size), np.float32)
    harmonics[np.arange(count), 0, np.arange(count)] = 1
    weighted = _times(harmonics, weights) * roll_off(2 * LMAX // 3, LMAX + 1, LMAX)[ELL].astype(np.float32)
    # Turning the polarization by 45° multiplies E + iB by i, so the harmonics of B come from those of E.
    joined = weighted[:, 0] + 1j * weighted[:, 1]
    norms, vectors = linalg.eigh(joined @ joined.conj().T, driver="evd")
    seen = norms > _LEAST_WEIGHT * norms[-1]
    basis = (vectors[:, seen] / np.sqrt(norms[seen])).conj().T @ joined
    basis = np.concatenate([basis, 1j * basis])
    return Modes(np.stack([basis.real, basis.imag], axis=1))


def b_modes(modes: Modes, ee: np.ndarray) -> Modes:
    """The combinations into which next to nothing of this EE leaks."""
    leaked, vectors = linalg.eigh(modes.covariance(ee, None), driver="evd")
    return modes.combined(vectors[:, leaked < _MOST_LEAKED_UK2])


def _times(harmonics: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """(field, E or B, real harmonic) after multiplication by a (pixel,) map, or a (2, 2, pixel) one."""
    product, factor = np.empty_like(harmonics), factor.astype(np.float32)
    for start in range(0, len(harmonics), _BATCH):
        maps = synthesis(to_alm(harmonics[start : start + _BATCH]).astype(np.complex64), NSIDE)
        maps = maps * factor if factor.ndim == 1 else maps[:, :1] * factor[:, 0] + maps[:, 1:] * factor[:, 1]
        product[start : start + _BATCH] = from_alm(analysis(maps, LMAX), LMAX)
    return product
