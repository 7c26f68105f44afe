"""The units that map files are in."""

import re
from typing import Protocol

from cmbnet.errors import CmbnetError
from cmbnet.units import cmb_per_rj, mjy_sr_per_k_cmb

KNOWN_UNITS = "K_CMB, mK_CMB, uK_CMB, K_RJ, mK_RJ, uK_RJ or MJy/sr"
_MICRO = {"": 1e6, "m": 1e3, "milli": 1e3, "u": 1.0, "mu": 1.0, "micro": 1.0, "n": 1e-3}
_MEGA = {"": 1e-6, "k": 1e-3, "m": 1.0}
_KELVIN = re.compile(
    r"(|m|milli|u|mu|micro|n)k(?:elvin)?(?:(|t?cmb|thermo(?:dynamic)?)|(t?rj|rayleighjeans|antenna|ant|b|brightness))"
)


class Channel(Protocol):
    """What reading a map needs to know of the band that observed it. An instrument's `Band` is one."""

    @property
    def ghz(self) -> float: ...

    @property
    def fwhm_arcmin(self) -> float: ...

    def cmb_per_rj(self) -> float: ...

    def intensity_per_k(self) -> float: ...


def uk_cmb_per(
    unit: str,
    where: object,
    *,
    band: Channel | None = None,
    ghz: float | None = None,
    mjy_sr_per_k: float | None = None,
) -> float:
    """The factor from `unit`, in any of the archives' spellings, to µK_CMB. `where` names the map in errors."""
    bare = re.sub(r"[\s_,(){}\[\]\\$^*/.-]", "", re.sub("[µμ]", "u", unit.lower()))
    kelvin, jansky = _KELVIN.fullmatch(bare), re.fullmatch(r"(|k|m)jy(?:per)?sr1?", bare)
    if kelvin and kelvin[3] is None:
        return _MICRO[kelvin[1]]
    if kelvin and (band or ghz):
        return _MICRO[kelvin[1]] * (band.cmb_per_rj() if band else float(cmb_per_rj(ghz or 0)))
    if jansky and (per_k := mjy_sr_per_k or (band and band.intensity_per_k()) or (ghz and mjy_sr_per_k_cmb(ghz))):
        return 1e6 * _MEGA[jansky[1]] / float(per_k)
    if kelvin or jansky:
        raise CmbnetError(
            f"{where} is in {unit}, and its frequency is unknown: convert it to K_CMB, or set FREQ in GHz"
        )
    raise CmbnetError(f"{where}: the unit {unit!r} is unknown: give one of {KNOWN_UNITS}")
