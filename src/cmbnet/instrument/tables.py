"""Beams and bandpasses from tables."""

import re
from pathlib import Path

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.io.tables import Table, read_table

_ELL = r"L|ELL|ℓ|MULTIPOLE.*"
_BEAM = r"T|TT|TEMPERATURE|B_?(L|ELL|ℓ)(_?T)?|BEAM(_?T)?"
_POL_BEAM = r"E|EE|GRAD(IENT)?|P|POL\w*|(B_?(L|ELL|ℓ)|BEAM)_?(E|P|POL)"
_FREQUENCY = r".*(FREQ|WAVENUMBER|HZ).*|NU|F"
_TRANSMISSION = r"(?!.*(ERR|UNC|SIGMA)).*(TRANS|RESPONSE|WEIGHT|BANDPASS|PASSBAND|GAIN).*"
_GHZ_PER = {"ghz": 1.0, "mhz": 1e-3, "thz": 1e3, "hz": 1e-9, r"1/cm|cm\W*-1|icm|wavenumber": 29.9792458}
_FAINT_BEAM = 1e-2
_MAX_ELL = 3 * 8192
_TAIL = 1e-7
"""Transmission below this fraction of the peak is left out at the ends of a bandpass."""


def read_beam(source: str | Path, *, band: str | None = None, spin: int = 0) -> np.ndarray | None:
    """B_ℓ from ℓ = 0 with B_0 = 1. For `spin` 2 it is the column of E, or None if there is none.

    Columns are found by name. Without names, B_ℓ is the first, or the second after one of ℓ.
    """
    own = _band_pattern(band)
    table = read_table(source, extensions=[rf"BEAM\w*_{own}(X{own})?", r".*(BEAM|WINDOW).*"])
    values = table.values
    axis = table.find(_ELL)
    if axis is None and values.shape[1] > 1 and np.all(values[:, 0] % 1 == 0):
        axis = 0
    column = table.find(_POL_BEAM) if spin else _column(table, [rf"(.*\D)?{own}(\D.*)?", _BEAM], besides=axis)
    if column is None:
        return None
    ell = np.arange(len(values)) if axis is None else values[:, axis]
    if np.any(ell % 1) and np.ptp(ell) < 2:
        raise CmbnetError(f"{table.path} has no multipoles in its column {table.names[axis or 0]}: correct its heading")
    if table.header.get("MAX-LPOL", ell.max()) != ell.max():
        raise CmbnetError(
            f"{table.path} has MAX-LPOL = {table.header['MAX-LPOL']}, but ends at ℓ = {ell.max():g}: fetch it again"
        )
    return tidy_beam(ell, values[:, column], str(table.path))


def tidy_beam(ell: np.ndarray, beam: np.ndarray, where: str) -> np.ndarray:
    """B_ℓ at every ℓ from 0, with B_0 = 1 because maps are calibrated on the largest scales.

    A Gaussian continues the table where it starts above ℓ = 0, or ends while the beam is still far from zero.
    """
    ell, beam = np.unique(np.stack([ell, beam], axis=1), axis=0).T
    if (twice := ell[1:][np.diff(ell) == 0]).size:
        raise CmbnetError(f"{where} has two values at ℓ = {twice[0]:g}: delete one")
    known = (ell >= 2) | (beam != 0)  # tables of polarization have zeros for the monopole and the dipole
    ell, beam = ell[known], beam[known]
    if (
        len(ell) < 2
        or not 0 <= ell[0] <= 2
        or beam[0] <= max(beam[-1], 0)
        or beam[1] <= 0
        or beam.max() > 1.1 * beam[0]
    ):
        raise CmbnetError(f"{where} is not a beam: give B_ℓ, falling from ℓ = 0, alone or after a column of ℓ")
    x = ell * (ell + 1.0)
    if ell[0]:
        peak = beam[0] * (beam[0] / beam[1]) ** (x[0] / (x[1] - x[0]))
        x, beam = np.r_[0, x], np.r_[peak, beam]
    beam = beam / beam[0]
    every = np.arange(_MAX_ELL) * np.arange(1.0, _MAX_ELL + 1)
    whole = np.interp(every[every <= x[-1]], x, beam)
    if beam[-1] > _FAINT_BEAM:
        beyond = beam[-1] ** (every[every > x[-1]] / x[-1])
        whole = np.r_[whole, beyond[beyond > _FAINT_BEAM / 10]]
    return whole


def read_bandpass(source: str | Path, *, band: str | None = None, ghz: float | None = None) -> np.ndarray:
    """(sample, 2): GHz and transmission of intensity. Columns are found by name, or else are the first two."""
    own = _band_pattern(band) + (f"|0*{ghz:g}" if ghz else "")
    table = read_table(
        source, extensions=[rf"BANDPASS_F?({own})", rf"(.*\D)?({own})(GHZ)?", r".*(BANDPASS|PASSBAND).*"]
    )
    if table.values.shape[1] < 2:
        raise CmbnetError(f"{table.path} has one column: a bandpass needs GHz and transmission")
    axis = table.find(_FREQUENCY) or 0
    column = _column(table, [rf"(.*\D)?({own})(\D.*)?", _TRANSMISSION], besides=axis)
    name, unit = table.names[axis], table.units[axis]
    stated = unit.lower() not in ("", "n/a", "none", "unknown")
    scale = next((per for key, per in _GHZ_PER.items() if re.search(key, (unit if stated else name).lower())), None)
    if scale is None and stated:
        raise CmbnetError(f"{table.path} has its {name} in {unit}: give a bandpass against frequency in GHz")
    frequency, transmission = table.values[:, axis] * (scale or 1), table.values[:, column]
    if "db" in table.units[column].lower():
        transmission = 10 ** (transmission / 10)
    # LFI's radiometers were measured against brightness temperature, which is intensity over ν².
    if (name, scale) == ("WAVENUMBER", 1):
        transmission = transmission * (frequency.mean() / frequency) ** 2
    return tidy_bandpass(frequency, transmission, str(table.path))


def tidy_bandpass(ghz: np.ndarray, transmission: np.ndarray, where: str) -> np.ndarray:
    """(sample, 2) in order of frequency, without the tails."""
    # Measured transmissions scatter around zero outside the band.
    samples = np.stack([ghz, transmission.clip(0)], axis=1)[:: 1 if ghz[0] <= ghz[-1] else -1]
    samples = samples[np.argsort(samples[:, 0], kind="stable")]  # a sharp edge has two samples at one frequency
    samples = samples[samples[:, 0] > 0]
    if not samples[:, 1].any():
        raise CmbnetError(f"{where} transmits nothing: give GHz and a transmission that is positive in the band")
    lit = np.flatnonzero(samples[:, 1] > _TAIL * samples[:, 1].max())
    return samples[max(lit[0] - 1, 0) : lit[-1] + 2]


def _band_pattern(band: str | None) -> str:
    """A band's name with any leading zeros; without a band, a pattern that matches nothing."""
    return "0*" + re.escape(band.upper().lstrip("0")) if band else "(?!)"


def _column(table: Table, patterns: list[str], *, besides: int | None) -> int:
    """The first column that matches the earliest pattern, or else the first."""
    others = [index for index in range(len(table.names)) if index != besides]
    if not others:
        raise CmbnetError(f"{table.path} has only a column of {table.names[0]}: give the values after it")
    found = (index for pattern in patterns for index in others if re.fullmatch(pattern, table.names[index]))
    return next(found, others[0])
