"""The spectra that the bandpowers are compared with."""

from dataclasses import dataclass

import numpy as np

from cmbnet.sky.cmb import spectra
from cmbnet.sky.tensors import PLANCK_2018, tensor_spectra


@dataclass(frozen=True, eq=False)
class Theory:
    """C_ℓ in µK² from ℓ = 0: the lensed scalar EE and BB, and tensor BB for r = 1."""

    ee: np.ndarray
    lensing: np.ndarray
    tensor: np.ndarray

    @classmethod
    def planck_2018(cls, lmax: int) -> Theory:
        _, ee, bb, _ = spectra(PLANCK_2018, lmax)
        return cls(ee, bb, tensor_spectra(lmax)[1])

    def up_to(self, lmax: int) -> Theory:
        return Theory(*(cl[: lmax + 1] for cl in (self.ee, self.lensing, self.tensor)))
