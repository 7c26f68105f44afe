"""The spectra that measured ones are compared with."""

from dataclasses import dataclass

import numpy as np

from cmbnet.sky.cmb import spectra
from cmbnet.sky.tensors import PLANCK_2018, tensor_spectra

_PUBLISHED_LENSING = 0.9905
"""Planck's published BB over today's CAMB's, below ℓ = 150. Simulations and measured amplitudes refer to the former."""


def planck_2018_spectra(lmax: int) -> dict[str, np.ndarray]:
    """The lensed TT, EE, BB and TE of Planck's best fit, as C_ℓ in µK² from ℓ = 0."""
    tt, ee, bb, te = spectra(PLANCK_2018, lmax)
    return {"TT": tt, "EE": ee, "BB": _PUBLISHED_LENSING * bb, "TE": te}


@dataclass(frozen=True, eq=False)
class Theory:
    """C_ℓ in µK² from ℓ = 0: the lensed scalar EE and BB, and tensor BB for r = 1."""

    ee: np.ndarray
    lensing: np.ndarray
    tensor: np.ndarray

    @classmethod
    def planck_2018(cls, lmax: int) -> Theory:
        scalar = planck_2018_spectra(lmax)
        return cls(scalar["EE"], scalar["BB"], tensor_spectra(lmax)[1])

    def up_to(self, lmax: int) -> Theory:
        return Theory(*(cl[: lmax + 1] for cl in (self.ee, self.lensing, self.tensor)))
