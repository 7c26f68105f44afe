"""The spectra that a cleaner keeps and deprojects, as an instrument's bands see them."""

from collections.abc import Sequence

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Instrument
from cmbnet.instrument.responses import SPECTRA, responses

_DEGENERATE = 1e-6
"""Spectra whose independent part is below this share can't be told apart in single precision."""


def band_responses(instrument: Instrument, names: Sequence[str]) -> np.ndarray:
    """(spectrum, band) in µK_CMB, for "cmb" and the foregrounds' spectra."""
    if unknown := [name for name in names if name not in ("cmb", *SPECTRA)]:
        raise CmbnetError(f"there is no spectrum {unknown[0]!r}: choose from cmb, {', '.join(SPECTRA)}")
    rows = [np.ones(len(instrument.bands)) if name == "cmb" else responses(instrument, [name])[0] for name in names]
    return np.reshape(rows, (len(names), len(instrument.bands)))


def null_responses(instrument: Instrument, deproject: Sequence[str], *, kept: str = "cmb") -> np.ndarray:
    """(spectrum, band) of those in `deproject` that some band sees. Refuses what the bands can't tell apart."""
    if kept in deproject:
        raise CmbnetError(f"deproject= names {kept}, which is what the map is to hold: leave it out")
    spectra = band_responses(instrument, [kept, *dict.fromkeys(deproject)])
    if not spectra[0].any():
        raise CmbnetError(f"no band of {', '.join(instrument.names)} responds to {kept}: give bands that do")
    spectra = spectra[spectra.any(axis=1)]
    if len(spectra) > (count := len(instrument.bands)):
        raise CmbnetError(
            f"keeping {kept} and deprojecting {', '.join(deproject)} takes {len(spectra)} bands, and there are "
            f"{count}: deproject less, or give more bands"
        )
    scaled = spectra / [band.depth_uk_arcmin for band in instrument.bands]
    if np.linalg.svdvals(scaled / np.linalg.norm(scaled, axis=1, keepdims=True))[-1] < _DEGENERATE:
        raise CmbnetError(
            f"bands {', '.join(instrument.names)} can't tell {', '.join([kept, *deproject])} apart: "
            "deproject less, or give more bands"
        )
    return spectra[1:]
