"""The spectra of primordial tensor modes. `python -m cmbnet.sky.tensors` rewrites their table with CAMB."""

from pathlib import Path

import numpy as np

from cmbnet.sky.cmb import Cosmology

PLANCK_2018 = Cosmology(67.32, 0.022383, 0.12011, 2.1006e-9, 0.96605, 0.0543)
"""The best fit to TT, TE, EE, low-ℓ E and lensing (Planck 2018 VI)."""
TABLE = Path(__file__).with_name("tensor_table.npy")
TABLE_LMAX = 600  # where tensor BB for r = 1 is down to a few percent of lensing's


def tensor_spectra(lmax: int) -> np.ndarray:
    """(2, lmax + 1): EE and BB in µK² for r = 1 at k = 0.05 / Mpc and n_t = 0, in `PLANCK_2018`."""
    return np.pad(np.load(TABLE).astype(float), ((0, 0), (0, max(lmax - TABLE_LMAX, 0))))[:, : lmax + 1]


def camb_tensor_spectra(cosmology: Cosmology = PLANCK_2018) -> np.ndarray:
    """What the table holds, from a CAMB run."""
    import camb

    from cmbnet.sky.emulator import PHYSICS

    physics = PHYSICS | {"NonLinear": "NonLinear_none", "DoLensing": False, "WantScalars": False}
    tensors = {"WantTensors": True, "r": 1, "nt": 0, "ntrun": 0, "pivot_tensor": 0.05, "max_l_tensor": 2 * TABLE_LMAX}
    accuracy = {"max_eta_k_tensor": 6000, "AccuracyBoost": 2, "lSampleBoost": 2}
    results = camb.get_results(camb.set_params(**cosmology._asdict(), **physics, **tensors, **accuracy))
    return results.get_tensor_cls(TABLE_LMAX, CMB_unit="muK", raw_cl=True).T[1:3]


if __name__ == "__main__":
    np.save(TABLE, camb_tensor_spectra().astype(np.float32))
