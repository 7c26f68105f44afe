"""Theory spectra from files."""

from pathlib import Path

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.instrument.tables import read_table

_FORMS = "give CAMB or Planck text (ℓ, then D_ℓ^TT in µK², for every ℓ from 2) or healpy FITS (C_ℓ in µK² from ℓ = 0)"


def read_theory(path: str | Path) -> np.ndarray:
    """The temperature C_ℓ in µK² from ℓ = 0, out of a CAMB or Planck text table of D_ℓ, or a healpy FITS file."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise CmbnetError(f"{path}: no such file: {_FORMS}")
    table, fits_columns = read_table(path)
    cl = table[:, 0] if fits_columns else _from_dl(path, table)
    if cl.size <= 32:
        raise CmbnetError(f"{path} ends at ℓ = {cl.size - 1}: give a spectrum that covers the map's scales")
    if (cl[2:33] <= 0).any() or (cl[2:] < 0).any():
        raise CmbnetError(f"{path} has no positive TT spectrum where one is expected: {_FORMS}")
    # On the Sachs-Wolfe plateau D_ℓ is near 1000 µK² and flat. Mixing up C_ℓ and D_ℓ tilts this ratio 16-fold.
    dl = cl * np.arange(cl.size) * np.arange(1, cl.size + 1) / (2 * np.pi)
    low, high = dl[4:9].mean(), dl[20:33].mean()
    if not 1 / 5 < high / low < 5:
        found = "D_ℓ" if high > low else "C_ℓ"
        raise CmbnetError(f"{path} seems to hold {found}, judging by its slope: {_FORMS}")
    if not 30 < high < 3e4:
        raise CmbnetError(f"{path} has D_ℓ = {high:.2g} near ℓ = 25, where the CMB has 1000 µK²: convert it to µK²")
    return np.concatenate([[0, 0], cl[2:]])


def _from_dl(path: Path, table: np.ndarray) -> np.ndarray:
    ell = table[:, 0]
    if table.shape[1] < 2 or ell[0] not in (0, 1, 2):
        raise CmbnetError(f"{path} doesn't start with ℓ = 2 and a value, but with {ell[0]:g}: {_FORMS}")
    if (steps := np.flatnonzero(np.diff(ell) != 1)).size:
        raise CmbnetError(f"{path} goes from ℓ = {ell[steps[0]]:g} to {ell[steps[0] + 1]:g}: {_FORMS}")
    ell, dl = table[ell >= 2, :2].T
    return np.concatenate([[0, 0], 2 * np.pi * dl / (ell * (ell + 1))])
