"""Beam and bandpass files."""

import re
from pathlib import Path

import numpy as np

from cmbnet.errors import CmbnetError

_GHZ_PER_WAVENUMBER = 29.9792458


def read_beam(path: Path) -> np.ndarray:
    """B_ℓ from ℓ = 0, scaled to B_0 = 1. The file has B_ℓ in its first column, or ℓ there and B_ℓ in the second."""
    table = read_table(path)[0]
    ell, beam = np.arange(len(table)), table[:, 0]
    if table.shape[1] > 1 and np.all(np.diff(beam) >= 1):
        ell, beam = table[:, 0], table[:, 1]
    if ell[0] > 2 or beam[0] <= max(beam[-1], 0) or np.abs(beam).max() > 1.1 * beam[0]:
        raise CmbnetError(f"{path} is not a beam: give B_ℓ, falling from ℓ = 0, alone or after a column of ℓ")
    # A table that starts within a few per cent of 1 is calibrated on the dipole, and is right as it stands.
    scale = 1 if abs(beam[0] - 1) < 0.05 else beam[0]
    return np.interp(np.arange(int(ell[-1]) + 1), ell, beam / scale)


def read_bandpass(path: Path) -> np.ndarray:
    """(sample, 2): GHz and transmission, from the first two columns. A column named WAVENUMBER is in 1/cm."""
    table, names = read_table(path)
    if table.shape[1] < 2:
        raise CmbnetError(f"{path} has one column: a bandpass needs GHz and transmission")
    ghz = table[:, 0] * (_GHZ_PER_WAVENUMBER if names[:1] == ["WAVENUMBER"] else 1)
    # Measured transmissions scatter around zero outside the band.
    samples = np.stack([ghz, table[:, 1].clip(0)], axis=1)[np.argsort(ghz)]
    return samples[samples[:, 0] > 0]


def read_table(path: Path) -> tuple[np.ndarray, list[str]]:
    """The numbers of a FITS or text table as (row, column), and the columns' names if it is FITS."""
    if not path.is_file():
        raise CmbnetError(f"{path}: no such file: beam and bandpass paths are relative to the instrument's YAML")
    table, names = _read_fits(path) if ".fits" in path.name.lower() else (_read_text(path), [])
    if len(table) < 2 or not np.isfinite(table).all():
        raise CmbnetError(f"{path} needs at least two rows, all of finite numbers")
    return table, names


def _read_fits(path: Path) -> tuple[np.ndarray, list[str]]:
    from astropy.io import fits

    try:
        data = fits.getdata(path, 1, memmap=False)
        names = [name for name in data.names if data[name].dtype.kind in "fiu"]
        return np.stack([data[name].ravel().astype(float) for name in names], axis=1), [n.upper() for n in names]
    except OSError, IndexError, TypeError, ValueError, AttributeError:
        raise CmbnetError(f"{path} has no readable table in its first extension: fetch it again") from None


def _read_text(path: Path) -> np.ndarray:
    rows: list[list[float]] = []
    for number, line in enumerate(path.read_text("utf-8-sig", errors="replace").splitlines(), 1):
        text = line.partition("#")[0].replace('"', "").strip(" \t,;")
        # Beside other separators, a comma between digits is a decimal comma, which must not split a number in two.
        separators = r"[;\s]+" if re.search(r"\d,\d", text) and re.search(r"\d[;\s]+[-\d]", text) else r"[,;\s]+"
        words = [word for word in re.split(separators, text) if word]
        try:
            row = [float(word) for word in words]
        except ValueError:
            # Lines above the first row are titles, unless they are mostly numbers.
            if rows or 2 * sum(bool(re.match(r"[-+.]*\d", word)) for word in words) >= len(words):
                raise CmbnetError(f"{path}, line {number}: {text!r:.40} is not a row of numbers like 2 0.99") from None
            continue
        if row and rows and len(row) != len(rows[0]):
            raise CmbnetError(f"{path}, line {number}: {len(row)} columns after rows of {len(rows[0])}: correct it")
        rows += [row] if row else []
    return np.array(rows)
