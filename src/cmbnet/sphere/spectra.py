"""Power spectra of full, masked and partial skies."""

import logging
import math

import numpy as np

from cmbnet.errors import CmbnetError
from cmbnet.sphere.spectra_bins import Bins, Window, cross_spectrum
from cmbnet.sphere.transforms import pixel_sin_latitude, truncate_alm

__all__ = ["SpectrumEstimator", "cross_spectrum"]

logger = logging.getLogger(__name__)


class SpectrumEstimator:
    """C_ℓ in µK² with the beam left in: TT for spin 0; EE and BB for spin 2. `lmax` is 2.5 Nside by default.

    On the full sky every ℓ from 2 is a bin. With a mask, bins are as wide as its area requires, the boolean mask is
    apodized here, mode coupling is undone and B modes are purified.
    """

    ell: np.ndarray
    """The centre of each bin, where ℓ(ℓ + 1) has its mean."""
    edges: np.ndarray
    """Bin i holds edges[i] <= ℓ < edges[i + 1]."""
    modes: np.ndarray
    """Independent modes in each bin: a spectrum's cosmic variance is 2 C² / modes."""
    window: np.ndarray | None
    """The apodized mask."""

    def __init__(
        self,
        nside: int,
        *,
        mask: np.ndarray | None = None,
        spin: int = 0,
        lmax: int | None = None,
        bin_width: int | None = None,
    ) -> None:
        self.nside, self.spin = nside, spin
        self.lmax = 5 * nside // 2 if lmax is None else lmax
        _check(nside, mask, spin, self.lmax, bin_width)
        self._mask = None if mask is None or mask.all() else mask
        window = Window(nside, self._mask, spin)
        self.window, self._stokes = window.values, window.stokes
        width = bin_width or (1 if self._mask is None else math.ceil(8 / math.sqrt(window.sky_fraction)))
        # The last bin takes the remainder, since a narrow one couldn't be decoupled.
        self.edges = np.append(2 + width * np.arange(max(1, (self.lmax - 1) // width)), self.lmax + 1)
        self._parts = _parts(window, self._mask, spin, self.edges)
        self.ell = np.concatenate([part.ell for part in self._parts])
        self.modes = np.concatenate([part.modes for part in self._parts])

    def alm(self, maps: np.ndarray) -> np.ndarray:
        """What `cross` takes, which is linear in the (stokes, pixel) maps. Masked pixels may hold anything."""
        if maps.shape != (self._stokes, 12 * self.nside**2):
            raise CmbnetError(
                f"spin-{self.spin} spectra at Nside {self.nside} need maps of shape "
                f"{(self._stokes, 12 * self.nside**2)}, not {maps.shape}"
            )
        maps = (maps if self._mask is None else np.where(self._mask, maps, 0)).astype(np.float32, copy=False)
        if not np.isfinite(maps).all():
            raise CmbnetError("the map has NaN or infinite pixels that the mask keeps: mask them to take its spectrum")
        lmax = max(part.lmax for part in self._parts)
        return np.concatenate([truncate_alm(part.window.alm(maps, part.lmax), lmax) for part in self._parts])

    def cross(self, alm_a: np.ndarray, alm_b: np.ndarray) -> np.ndarray:
        """(stokes, bin): the cross-spectrum of two results of `alm`, or the auto-spectrum of one given twice."""
        pseudo = np.split(cross_spectrum(alm_a, alm_b), len(self._parts))
        return np.hstack([part.decouple(own) for part, own in zip(self._parts, pseudo, strict=True)])

    def bin(self, cl: np.ndarray) -> np.ndarray:
        """(stokes, bin): the mean of `cross` for skies whose spectrum is `cl`, (stokes, ℓ) or (ℓ,) from ℓ = 0.

        A mask mixes in power from above `lmax`, so give `cl` to 3 Nside - 1. A shorter one keeps its last value.
        """
        ell = np.minimum(np.arange(3 * self.nside), cl.shape[-1] - 1)
        return np.hstack([part.expect(np.broadcast_to(cl[..., ell], (self._stokes, ell.size))) for part in self._parts])


def _parts(window: Window, mask: np.ndarray | None, spin: int, edges: np.ndarray) -> list[Bins]:
    """The bins of the whole window, and then those that only HEALPix's equatorial belt can measure.

    Rings in the polar caps, |sin b| > 2/3, confuse ℓ with 4.9 Nside - ℓ. That adds power from 2.5 Nside, and from
    1.75 Nside turns enough E into B to matter. In the belt nothing below 3 Nside is confused.
    """
    nside = window.nside
    safe = 7 * nside // 4 if spin else 5 * nside // 2
    split = int(np.searchsorted(edges, safe + 1, side="right")) - 1
    if mask is None or window.values is None or split in (0, edges.size - 1):
        return [Bins(window, edges)]
    belt = np.abs(pixel_sin_latitude(nside)) <= 2 / 3 + 1e-6
    in_belt = np.sum(window.values[belt] ** 2) / np.sum(window.values**2)
    if in_belt > 0.9999:
        return [Bins(window, edges)]
    if in_belt >= 0.1:
        try:
            return [Bins(window, edges[: split + 1]), Bins(Window(nside, mask & belt, spin), edges, split)]
        except CmbnetError:
            pass  # The belt's share is too narrow to apodize, which the warning covers.
    logger.warning("Too little of the mask lies within 42° of the equator: spectra above ℓ = %d are aliased", safe)
    return [Bins(window, edges)]


def _check(nside: int, mask: np.ndarray | None, spin: int, lmax: int, bin_width: int | None) -> None:
    if spin not in (0, 2):
        raise CmbnetError(f"spin is {spin}: use 0 for T or 2 for Q and U")
    if not 2 <= lmax < 3 * nside:
        raise CmbnetError(f"lmax is {lmax}: at Nside {nside} choose one from 2 to {3 * nside - 1}")
    if bin_width is not None and bin_width < 1:
        raise CmbnetError(f"bin_width is {bin_width}: choose 1 or more")
    if mask is not None and (mask.dtype != bool or mask.shape != (12 * nside**2,) or not mask.any()):
        raise CmbnetError(f"the mask must be a boolean map at Nside {nside} that keeps some pixels")
