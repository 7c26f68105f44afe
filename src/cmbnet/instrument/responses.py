"""What an instrument's bands read from emission with a nominal spectrum."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bandpass import Passband, passband
from cmbnet.instrument.bands import Instrument
from cmbnet.units import H_OVER_K_K_PER_GHZ, T_CMB_K, cmb_per_rj

DUST_GHZ, DUST_BETA, DUST_KELVIN = 353.0, 1.55, 19.6
SYNCHROTRON_GHZ, SYNCHROTRON_INDEX = 30.0, -3.05
_CO_GHZ, _CO_LINE_RATIO = 115.271, 0.55


def _grey_body(ghz: float, beta: float, kelvin: float) -> float:
    per_ghz = H_OVER_K_K_PER_GHZ / kelvin
    return (ghz / DUST_GHZ) ** (beta + 1) * math.expm1(per_ghz * DUST_GHZ) / math.expm1(min(per_ghz * ghz, 500))


def _dust(ghz: float) -> float:
    return _grey_body(ghz, DUST_BETA, DUST_KELVIN)


def _warming(ghz: float) -> float:
    """d ln B_ν / d ln T at dust's temperature."""
    x = H_OVER_K_K_PER_GHZ * ghz / DUST_KELVIN
    return -x / math.expm1(-x)


def _synchrotron(ghz: float) -> float:
    return (ghz / SYNCHROTRON_GHZ) ** SYNCHROTRON_INDEX


def _tsz(ghz: float) -> float:
    x = H_OVER_K_K_PER_GHZ * ghz / T_CMB_K
    return 1e6 * T_CMB_K * (x / math.tanh(x / 2) - 4) / float(cmb_per_rj(ghz))


def _continuum(uk_rj: Callable[[float], float]) -> Callable[[Passband], float]:
    return lambda band: band.continuum(uk_rj)


SPECTRA: dict[str, Callable[[Passband], float]] = {
    "tsz": _continuum(_tsz),
    "cib": _continuum(lambda ghz: _grey_body(ghz, 1.6, 12.0)),
    "cib_beta": _continuum(lambda ghz: _grey_body(ghz, 1.6, 12.0) * math.log(ghz / DUST_GHZ)),
    "dust": _continuum(_dust),
    "dust_beta": _continuum(lambda ghz: _dust(ghz) * math.log(ghz / DUST_GHZ)),
    "dust_temperature": _continuum(lambda ghz: _dust(ghz) * (_warming(ghz) - _warming(DUST_GHZ))),
    "synchrotron": _continuum(_synchrotron),
    "synchrotron_beta": _continuum(lambda ghz: _synchrotron(ghz) * math.log(ghz / SYNCHROTRON_GHZ)),
    "free_free": _continuum(lambda ghz: (ghz / 30) ** -2.14),
    "spinning_dust": _continuum(lambda ghz: (ghz / 23) ** -2 * math.exp(-0.5 * (math.log(ghz / 23) / 0.5) ** 2)),
    "radio": _continuum(lambda ghz: (ghz / 100) ** -2.5),
    "co": lambda band: sum(_CO_LINE_RATIO**j * band.line((j + 1) * _CO_GHZ) for j in range(9)),
}
"""Each gives µK_CMB for one unit of: Compton y; µK_RJ at 353 GHz for dust and the infrared background, at 30 GHz for
synchrotron and free-free, at 23 GHz for spinning dust and at 100 GHz for radio sources; K km/s of CO's first line.
The moments (Chluba et al. 2017) are derivatives by an index, or by the logarithm of a temperature."""


def responses(instrument: Instrument, names: Sequence[str]) -> np.ndarray:
    """(spectrum, band): the named `SPECTRA`, integrated over the bandpasses."""
    if unknown := [name for name in names if name not in SPECTRA]:
        raise CmbnetError(f"there is no spectrum {unknown[0]!r}: choose from {', '.join(SPECTRA)}")
    bands = [passband(band) for band in instrument.bands]
    return np.array([[SPECTRA[name](band) for band in bands] for name in names], float).reshape(-1, len(bands))
