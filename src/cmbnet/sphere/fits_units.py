"""The units that map files are in, and noticing when the stated one can't be right."""

import re

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.units import H_OVER_K_K_PER_GHZ, cmb_per_rj, mjy_sr_per_k_rj

KNOWN_UNITS = "K_CMB, mK_CMB, uK_CMB, K_RJ, mK_RJ, uK_RJ or MJy/sr"
_MICRO = {"": 1e6, "m": 1e3, "milli": 1e3, "u": 1.0, "mu": 1.0, "micro": 1.0, "n": 1e-3}
_KELVIN = re.compile(r"(|m|milli|u|mu|micro|n)k(?:elvin)?(?:(|t?cmb|thermo(?:dynamic)?)|(rj|rayleighjeans|antenna))")
_TOLERANCE = 30
"""Half way, in logarithm, to the factor of 1000 between K, mK and µK."""


def uk_cmb_per(unit: str, where: object, *, ghz: float | None = None, mjy_sr_per_k: float | None = None) -> float:
    """The factor from `unit`, in any of the archives' spellings, to µK_CMB. `where` names the map in errors."""
    bare = re.sub(r"[\s_,(){}\[\]\\$^/.-]", "", re.sub("[µμ]", "u", unit.lower()))
    kelvin = _KELVIN.fullmatch(bare)
    if kelvin is None and bare not in ("mjysr", "mjysr1"):
        raise CmbnetError(f"{where}: the unit {unit!r} is unknown: give one of {KNOWN_UNITS}")
    if kelvin and kelvin[3] is None:
        return _MICRO[kelvin[1]]
    if not kelvin and mjy_sr_per_k:
        return 1e6 / mjy_sr_per_k
    if ghz is None:
        raise CmbnetError(
            f"{where} is in {unit}, and its frequency is unknown: convert it to K_CMB, or set FREQ in GHz"
        )
    return float(cmb_per_rj(ghz) * (_MICRO[kelvin[1]] if kelvin else 1e6 / mjy_sr_per_k_rj(ghz)))


def check_amplitude(
    maps: np.ndarray, valid: np.ndarray, problem: str, *, ghz: float | None = None, noise_uk: float = 100
) -> None:
    """Refuse maps (stokes, pixel) in µK whose quiet sky is orders of magnitude from what it is at this frequency.

    `problem` is the error's message, with {} where the finding goes.
    """
    stride = max(np.count_nonzero(valid) // 20_000, 1)
    sample = np.sort(maps[0, ::stride][valid[::stride]])
    if sample.any():
        sample = sample[sample != 0]  # sky that was cut by setting it to zero
    quarter = len(sample) // 4
    if quarter < 8:
        return
    # The narrowest range that holds a quarter of the pixels ignores the zero level and the Galactic plane.
    spread = float(np.min(sample[quarter:] - sample[:-quarter])) / 0.637
    cmb, fraction = (60, 1) if len(maps) == 1 else (1.5, 0.05)
    galaxy = 0 if ghz is None else fraction * _quiet_galaxy_uk(ghz)
    low = np.linalg.norm([cmb, galaxy / 3, noise_uk / 30]) / _TOLERANCE
    high = np.linalg.norm([2 * cmb, galaxy, noise_uk]) * _TOLERANCE
    if not low <= spread <= high:
        finding = f"its quiet sky varies by {spread:.2g} µK_CMB, where {low:.2g} to {high:.2g} is plausible"
        raise CmbnetError(finding.join(problem.rsplit("{}", 1)))


def _quiet_galaxy_uk(ghz: float) -> float:
    """The rough scatter of synchrotron and of 20 K dust at intermediate latitudes."""
    x = H_OVER_K_K_PER_GHZ / 20
    dust_rj = 20 * (ghz / 353) ** 2.55 * np.expm1(x * 353) / np.expm1(x * ghz)
    return float((60 * (ghz / 23) ** -3 + dust_rj) * cmb_per_rj(ghz))
