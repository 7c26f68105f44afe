"""What `component=` can be, and the beam that each has by default."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from cmbnet.errors import CmbnetError
from cmbnet.instrument.bands import Instrument
from cmbnet.instrument.responses import responses
from cmbnet.observations.coarser import FADE_PIXELS
from cmbnet.units import pixel_arcmin

_SYNCHROTRON_BELOW_GHZ, _DUST_ABOVE_GHZ = 70, 90


class Component(NamedTuple):
    title: str
    unit: str
    """For people."""
    fits_unit: str
    spectrum: str | None
    """The one that the map has unit response to."""
    polarized: bool = True
    ghz: float | None = None
    """The frequency at which the unit holds."""


COMPONENTS: dict[str, Component] = {
    "cmb": Component("CMB", "µK", "uK_CMB", "cmb"),
    "y": Component("Compton y", "", "", "tsz", polarized=False),
    "dust": Component("thermal dust at 353 GHz", "µK_RJ", "uK_RJ", "dust", ghz=353),
    "synchrotron": Component("synchrotron at 30 GHz", "µK_RJ", "uK_RJ", "synchrotron", ghz=30),
    "co": Component("CO J = 1–0", "K km/s", "K_RJ km/s", "co", polarized=False),
    "foregrounds": Component("foregrounds", "µK", "uK_CMB", None),
}


def check_component(component: str, instrument: Instrument, fields: str) -> None:
    """Refuse a component that these bands or fields don't hold."""
    if fields != "T" and not COMPONENTS[component].polarized:
        raise CmbnetError(f"component={component} is mapped in intensity only: use fields=T")
    ghz, bands = [band.ghz for band in instrument.bands], ", ".join(instrument.names)
    if component == "synchrotron" and min(ghz) >= _SYNCHROTRON_BELOW_GHZ:
        raise CmbnetError(
            f"synchrotron needs a band below {_SYNCHROTRON_BELOW_GHZ} GHz, and these are {bands}: add one"
        )
    if component == "dust" and max(ghz) <= _DUST_ABOVE_GHZ:
        raise CmbnetError(f"dust needs a band above {_DUST_ABOVE_GHZ} GHz, and these are {bands}: add one")
    if component != "cmb" and len(ghz) == 1:
        raise CmbnetError(f"one band can't tell {component} from the CMB: give two or more")


def default_fwhm_arcmin(component: str, instrument: Instrument, band_nsides: Sequence[int]) -> float:
    """The target beam, widened for a Galactic component to that of the band which it most depends on."""
    widths = [
        math.hypot(instrument.smoothed_fwhm_arcmin or band.fwhm_arcmin, FADE_PIXELS * pixel_arcmin(nside) * coarse)
        for band, nside in zip(instrument.bands, band_nsides, strict=True)
        for coarse in [nside < max(band_nsides)]
    ]
    rising = sorted(range(len(widths)), key=lambda band: instrument.bands[band].ghz)
    match component:
        case "foregrounds":
            return min(widths)  # each band keeps its own, so the CMB is needed at the finest
        case "dust":
            width = widths[rising[-1]]
        case "synchrotron":
            width = widths[rising[0]]
        case "co":
            width = next((widths[band] for band in rising if responses(instrument, ["co"])[0, band]), 0)
        case _:
            width = 0
    return max(round(width, 2), instrument.target_fwhm_arcmin)
