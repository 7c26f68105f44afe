"""The theory spectrum: built in, from a file, or as an array."""

import re
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from cmbnet.errors import CmbnetError
from cmbnet.io.tables import Table, read_table, split_source
from cmbnet.sky.cmb import fiducial_spectra

_FORMS = "give CAMB or Planck text (ℓ, then D_ℓ^TT in µK², for every ℓ from 2) or healpy FITS (C_ℓ in µK² from ℓ = 0)"
_BUILT_IN_LMAX = 2048
_MOST_MISSING = 0.03
"""The share of a map's variance that may lie beyond the theory's end, where it can only be guessed."""


def load_theory(source: str | Path | ArrayLike) -> np.ndarray:
    """The temperature C_ℓ in µK² from ℓ = 0, for "camb", a file, or an array of just that."""
    if not isinstance(source, str | Path):
        return _plausible(as_theory(source), "the theory spectrum")
    return fiducial_spectra(_BUILT_IN_LMAX)[0] if str(source) == "camb" else read_theory(source)


def read_theory(path: str | Path) -> np.ndarray:
    """The temperature C_ℓ in µK² from ℓ = 0, out of a CAMB or Planck text table of D_ℓ, or a healpy FITS file."""
    if not split_source(path)[0].is_file():
        raise CmbnetError(f"{path}: no such file: {_FORMS}")
    table = read_table(path)
    ell_column = table.find(r"#? ?(L|ELL|ℓ|MULTIPOLES?)")
    if table.header and ell_column is None:
        cl = table.values[:, table.find("TEMPERATURE|TT") or 0]
    else:
        cl = _from_rows(table, ell_column or 0)
    return _plausible(cl, str(table.path))


def as_theory(theory_cl: ArrayLike) -> np.ndarray:
    """An array of C_ℓ, checked, and with no monopole or dipole."""
    cl = np.ma.filled(np.ma.asarray(theory_cl, float), np.nan)
    if cl.ndim != 1 or cl.size < 4:
        raise CmbnetError(
            f"the theory spectrum has shape {cl.shape}: give one array of the temperature's C_ℓ from ℓ = 0"
        )
    if not np.all(np.isfinite(cl[2:]) & (cl[2:] >= 0)):
        raise CmbnetError("the theory spectrum must be finite and never negative: give TT in µK²")
    return np.concatenate([[0, 0], cl[2:]])


def extended(cl: np.ndarray, lmax: int) -> np.ndarray:
    """C_ℓ up to `lmax`. One that ends sooner goes on with its last D_ℓ."""
    ell, last = np.arange(cl.size, lmax + 1), cl.size - 1
    return np.append(cl[: lmax + 1], cl[last] * last * (last + 1) / (ell * (ell + 1)))


def theory_for(theory_cl: ArrayLike, window: np.ndarray, lmax: int) -> np.ndarray:
    """The spectrum at the length of a map's `window`, if it covers the map's scales and the modes up to `lmax`."""
    if window[lmax] < 1e-4:
        raise CmbnetError(f"the map's beam erases ℓ = {lmax}: check fwhm_arcmin, or lower lmax")
    given = as_theory(theory_cl)
    cl = extended(given, window.size - 1)
    if not np.all(cl[2 : lmax + 1] > 0):
        raise CmbnetError(f"the theory spectrum must be positive up to ℓ = {lmax}: give TT in µK²")
    variance = (2 * np.arange(cl.size) + 1) * cl * window**2
    if given.size <= lmax + 1 or variance[given.size :].sum() > _MOST_MISSING * variance.sum():
        raise CmbnetError(
            f"the theory spectrum ends at ℓ = {given.size - 1}, and the errors depend on the map's smaller scales: "
            f"give one up to ℓ = {window.size - 1}, with zeros where the map has no power"
        )
    return cl


def _from_rows(table: Table, ell_column: int) -> np.ndarray:
    """C_ℓ from a column of ℓ and one of D_ℓ, or of C_ℓ if it is so named, in any order of rows."""
    if (column := table.find(r"(.*[_ ^])?TT([_ ].*)?|[CD]_?L?TT|TEMPERATURE")) is None:
        column = (ell_column + 1) % len(table.names)
        if column == ell_column or table.names[column] in ("EE", "BB", "TE"):
            raise CmbnetError(f"{table.path} has no column of TT beside one of ℓ: {_FORMS}")
    ell, power = table.values[np.argsort(table.values[:, ell_column], kind="stable")][:, [ell_column, column]].T
    if ell[0] not in (0, 1, 2):
        raise CmbnetError(f"{table.path} doesn't start with ℓ = 2 and a value, but with {ell[0]:g}: {_FORMS}")
    if (steps := np.flatnonzero(np.diff(ell) != 1)).size:
        raise CmbnetError(f"{table.path} goes from ℓ = {ell[steps[0]]:g} to {ell[steps[0] + 1]:g}: {_FORMS}")
    ell, power = ell[ell >= 2], power[ell >= 2]
    is_cl = re.match(r"C_?(L|ELL)", table.names[column])
    return np.concatenate([[0, 0], power if is_cl else 2 * np.pi * power / (ell * (ell + 1))])


def _plausible(cl: np.ndarray, name: str) -> np.ndarray:
    if cl.size <= 32:
        raise CmbnetError(f"{name} ends at ℓ = {cl.size - 1}: give a spectrum that covers the map's scales")
    if (cl[2:33] <= 0).any() or (cl[2:] < 0).any():
        raise CmbnetError(f"{name} has no positive TT spectrum where one is expected: {_FORMS}")
    # On the Sachs-Wolfe plateau D_ℓ is near 1000 µK² and flat. Mixing up C_ℓ and D_ℓ tilts this ratio 16-fold.
    dl = cl * np.arange(cl.size) * np.arange(1, cl.size + 1) / (2 * np.pi)
    low, high = dl[4:9].mean(), dl[20:33].mean()
    if not 1 / 5 < high / low < 5:
        found = "D_ℓ" if high > low else "C_ℓ"
        raise CmbnetError(f"{name} seems to hold {found}, judging by its slope: {_FORMS}")
    if not 30 < high < 3e4:
        raise CmbnetError(f"{name} has D_ℓ = {high:.2g} near ℓ = 25, where the CMB has 1000 µK²: convert it to µK²")
    return as_theory(cl)
