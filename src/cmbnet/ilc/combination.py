"""A fitted ILC."""

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.ilc import METHODS
from cmbnet.observations.channels import Channels, band_alm
from cmbnet.ilc.harmonic import covariance, harmonic_weights, pixel_weights, subtract
from cmbnet.ilc.needlet import Needlet, fit_needlets
from cmbnet.ilc.settings import NeedletSettings
from cmbnet.sphere.transforms import nside_of, synthesis


class Combination:
    """The weights that minimise the variance of one set of maps, and `cmb`, those maps combined."""

    def __init__(
        self, maps: np.ndarray, beams: np.ndarray, target_beam: np.ndarray, *, method: str, mask: np.ndarray | None
    ) -> None:
        _check_setup(maps, beams, target_beam, method, mask)
        self._shape, self._nside = maps.shape, nside_of(maps)
        self._mask = None if mask is None or mask.all() else mask
        self._lmax = min(target_beam.size, 3 * self._nside) - 1
        alm = self._band_alm(maps)
        self._channels = Channels(alm, beams[:, : self._lmax + 1], target_beam[: self._lmax + 1])
        reference, free = self._channels.split(alm)
        del alm
        if method == "hilc":
            self._weights = harmonic_weights(covariance(reference, free), 1.0 if mask is None else float(mask.mean()))
        else:
            self._weights = pixel_weights(reference, free)
        self._needlets: list[Needlet] = []
        combined = self._combine(reference, free)
        if method == "nilc" and len(free):
            combined, self._needlets = fit_needlets(combined, free, self._mask, NeedletSettings())
        self.cmb = self._map(combined)

    def apply(self, maps: np.ndarray) -> np.ndarray:
        """(stokes, pixel): other maps with the same bands, beams and mask, like half-mission maps, combined alike."""
        if maps.shape != self._shape:
            raise CmbnetError(f"the ILC was fitted to maps of shape {self._shape}, not {maps.shape}")
        return self._map(self._combine(*self._channels.split(self._band_alm(maps))))

    def _band_alm(self, maps: np.ndarray) -> np.ndarray:
        finite = np.isfinite(maps).all(axis=(0, 1))
        if not (finite if self._mask is None else finite[self._mask]).all():
            raise CmbnetError("the maps have NaN or infinite pixels that the mask keeps: mask those pixels")
        return band_alm(maps, self._mask, self._lmax)

    def _combine(self, reference: np.ndarray, free: np.ndarray) -> np.ndarray:
        combined = subtract(reference, free, self._weights)
        for needlet in self._needlets:
            needlet.subtract(combined, needlet.fields(free[:, needlet.stokes]))
        return combined

    def _map(self, alm: np.ndarray) -> np.ndarray:
        cmb = synthesis(alm, self._nside)
        return cmb if self._mask is None else cmb * self._mask


def _check_setup(
    maps: np.ndarray, beams: np.ndarray, target_beam: np.ndarray, method: str, mask: np.ndarray | None
) -> None:
    if method not in METHODS:
        raise CmbnetError(f"there is no ILC method {method!r}: choose from {', '.join(METHODS)}")
    if maps.ndim != 3 or not maps.size or maps.shape[1] > 2 or maps.shape[2] != 12 * nside_of(maps) ** 2:
        raise CmbnetError(f"maps of shape {maps.shape} aren't (band, stokes, pixel) HEALPix maps of T, or of Q and U")
    if target_beam.ndim != 1 or target_beam.size < 3 or beams.shape != (len(maps), target_beam.size):
        raise CmbnetError(
            f"beams of shape {beams.shape} and a target of shape {target_beam.shape} don't suit {len(maps)} bands: "
            "give (band, lmax + 1) and (lmax + 1,)"
        )
    if not (np.isfinite(beams).all() and np.isfinite(target_beam).all()):
        raise CmbnetError("a beam has NaN or infinite values: use zero where it is unknown")
    if mask is not None and (mask.dtype != bool or mask.shape != maps.shape[-1:] or not mask.any()):
        raise CmbnetError(f"the mask must be a boolean map at Nside {nside_of(maps)} that keeps some pixels")
