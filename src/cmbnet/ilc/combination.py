"""An ILC's weights, fitted to one set of maps."""

import math

import numpy as np

from cmbnet.ilc.harmonic import covariance, harmonic_weights, pixel_weights, subtract
from cmbnet.ilc.needlet import Needlet, fit_needlets, weight_bytes
from cmbnet.ilc.settings import NeedletSettings
from cmbnet.observations import BandMaps
from cmbnet.observations.channels import Channels, quietest_band
from cmbnet.resources import require_memory
from cmbnet.sphere.beams import gaussian_beam
from cmbnet.sphere.levels import zero_levels
from cmbnet.sphere.ordering import central_pixels
from cmbnet.sphere.transforms import filter_alm, synthesis, truncate_alm
from cmbnet.units import pixel_arcmin

_LEVEL_NSIDE = 32
_MAPS_PER_BAND, _OTHER_MAPS = 7, 10  # float32 maps of each Stokes parameter at the peak, besides the input


class Combination:
    """The weights that minimise the variance of calibrated maps, and `cmb`, those maps combined on the whole sphere."""

    def __init__(self, bands: BandMaps, method: str) -> None:
        reference = quietest_band(bands.alm, bands.beams, bands.target_beam)
        self._channels = Channels.around(reference, bands.beams, bands.target_beam)
        base, free = self._split(bands)
        if method == "hilc":
            self._weights = harmonic_weights(covariance(base, free), float(bands.kept.mean()), bands.uncertainty)
        else:
            self._weights = pixel_weights(base, free, bands.uncertainty)
        self._needlets: list[Needlet] = []
        combined = subtract(base, free, self._weights)
        if method == "nilc" and len(free):
            combined, self._needlets = fit_needlets(combined, free, bands, NeedletSettings())
        self.cmb = synthesis(combined, bands.nside)

    def apply(self, bands: BandMaps) -> np.ndarray:
        """(stokes, pixel): other maps with the same bands and beams, combined alike."""
        base, free = self._split(bands)
        combined = subtract(base, free, self._weights)
        for needlet in self._needlets:
            needlet.subtract(combined, needlet.fields(free[:, needlet.stokes]))
        return synthesis(combined, bands.nside)

    def _split(self, bands: BandMaps) -> tuple[np.ndarray, np.ndarray]:
        """The channels. Unlike beams put a little of the CMB into the bands' levels, so T's are levelled once more."""
        base, free = self._channels.split(bands.alm)
        nside = min(bands.nside, _LEVEL_NSIDE)
        kept = bands.kept[central_pixels(bands.nside, nside)]
        if base.shape[0] == 1 and len(free) and kept.any():
            lmax = min(bands.lmax, 2 * nside)
            smooth = filter_alm(truncate_alm(free, lmax), gaussian_beam(3 * pixel_arcmin(nside), lmax))
            free[..., 0] -= math.sqrt(4 * math.pi) * zero_levels(synthesis(smooth, nside), kept)
        return base, free


def memory_bytes(n_bands: int, n_stokes: int, nside: int) -> int:
    """The peak memory of a needlet ILC, which is the hungriest, besides that of its input."""
    return 4 * (_MAPS_PER_BAND * n_bands + _OTHER_MAPS) * n_stokes * 12 * nside**2 + weight_bytes(
        3 * nside - 1, n_bands
    )


def require_room(n_bands: int, n_stokes: int, nside: int, *, inputs: int = 0) -> None:
    """Refuse to begin cleaning maps whose transforms and weights can't fit, beside sets of `inputs` yet to be read."""
    needed = memory_bytes(n_bands, n_stokes, nside) + inputs * 4 * n_bands * n_stokes * 12 * nside**2
    require_memory(needed, f"cleaning {n_bands} bands at Nside {nside}", fix="lower nside=")
