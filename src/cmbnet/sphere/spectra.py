"""Power spectra of full, masked and partial skies."""

import math
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from cmbnet.errors import CmbnetError
from cmbnet.sphere.arrays import as_maps, as_mask, with_data
from cmbnet.sphere.holes import NEGLIGIBLE, displaced, fill_cut, small_holes
from cmbnet.sphere.spectra_bins import Bins, Window, cross_spectrum
from cmbnet.sphere.transforms import pixel_sin_latitude, truncate_alm

__all__ = ["SpectrumEstimator", "cross_spectrum"]

_BELT_WIDTH = 11
"""The narrowest bins that the equatorial belt of a full sky can tell apart."""


class SpectrumEstimator:
    """C_ℓ in µK² with the beam left in: TT for spin 0; EE and BB for spin 2. `lmax` is 2.5 Nside by default.

    On the full sky every ℓ from 2 is a bin, for EE and BB up to 2 Nside. With a mask, bins are as wide as its area
    requires, small holes are filled, wider cuts are apodized, mode coupling is undone and B modes are purified. T's
    monopole and dipole are removed. The bins end before `lmax` if the mask lies where HEALPix would alias them.
    `weights` is a smooth map, such as a function of the hits, that multiplies the apodized mask.
    """

    ell: np.ndarray
    """The centre of each bin, where ℓ(ℓ + 1) has its mean."""
    edges: np.ndarray
    """Bin i holds edges[i] <= ℓ < edges[i + 1]."""
    modes: np.ndarray
    """Independent modes in each bin: a spectrum's cosmic variance is 2 C² / modes."""
    window: np.ndarray | None
    """The apodized mask."""
    parts: list[Bins]
    """The bins of the whole window, and perhaps then those of its equatorial belt."""

    def __init__(
        self,
        nside: int,
        *,
        mask: ArrayLike | None = None,
        spin: int = 0,
        lmax: int | None = None,
        bin_width: int | None = None,
        weights: np.ndarray | None = None,
    ) -> None:
        self.nside, self.spin = nside, spin
        lmax = 5 * nside // 2 if lmax is None else lmax
        _check(nside, spin, lmax, bin_width)
        self._kept = np.ones(12 * nside**2, bool) if mask is None else as_mask(mask, nside)
        self._region = self._kept | small_holes(self._kept, spin=spin)
        cut_sky = None if self._region.all() and weights is None else self._region
        window = Window(nside, cut_sky, spin, weights)
        self.window, self._stokes = window.values, window.stokes
        width = bin_width or (1 if cut_sky is None else math.ceil(8 / math.sqrt(window.sky_fraction)))
        self.parts, self.edges = _parts(window, cut_sky, weights, spin, lmax, width)
        self.lmax = int(self.edges[-1] - 1)
        self.ell = np.concatenate([part.ell for part in self.parts])
        self.modes = np.concatenate([part.modes for part in self.parts])

    def alm(self, maps: ArrayLike) -> np.ndarray:
        """What `cross` takes, which is linear in the (stokes, pixel) maps.

        Masked pixels may hold anything. Others that have no data are filled if they lie in small holes, or refused.
        """
        values = np.atleast_2d(as_maps(maps))
        if values.shape != (self._stokes, self._kept.size):
            raise CmbnetError(
                f"spin-{self.spin} spectra at Nside {self.nside} need maps of shape "
                f"{(self._stokes, self._kept.size)}, not {values.shape}"
            )
        known = with_data(np.where(self._kept, values, np.nan))
        missing = self._kept & ~known
        if missing.any() and (missing & ~small_holes(known | ~self._region, spin=self.spin)).any():
            raise CmbnetError(
                f"the map has no data (NaN, UNSEEN, masked or exactly zero) in {missing.sum() / self._kept.sum():.1%} "
                "of the kept sky: give SpectrumEstimator a mask= that leaves those pixels out"
            )
        return self.transform(values, known)

    def transform(self, maps: np.ndarray, known: np.ndarray | None = None) -> np.ndarray:
        """`alm` without its checks, for cmbnet's own maps, in which zero is a value like any other."""
        known = self._kept if known is None else known
        holes = self._region & ~known
        versions = [maps if self._region.all() else np.where(self._region, maps, 0)]
        if holes.any():
            versions = [fill_cut(maps, known, holes)]
        if holes.sum() > NEGLIGIBLE * known.sum():
            again = displaced(holes) & self._region
            versions.append(fill_cut(versions[0], self._region & ~again, again))
        lmax = max(part.lmax for part in self.parts)
        versions = [version.astype(np.float32, copy=False) for version in versions]
        return np.array([[truncate_alm(p.window.alm(v, p.lmax), lmax) for p in self.parts] for v in versions])

    def cross(self, alm_a: np.ndarray, alm_b: np.ndarray) -> np.ndarray:
        """(stokes, bin): the cross-spectrum of two results of `alm`, or the auto-spectrum of one given twice."""
        # Filling holes loses some power. Filling as many again, elsewhere, shows how much for any sky and noise.
        once, twice = cross_spectrum(alm_a, alm_b)[[0, -1]]
        return np.hstack([part.decouple(own) for part, own in zip(self.parts, 2 * once - twice, strict=True)])

    def bin(self, cl: np.ndarray) -> np.ndarray:
        """(stokes, bin): the mean of `cross` for skies whose spectrum is `cl`, (stokes, ℓ) or (ℓ,) from ℓ = 0.

        A mask mixes in power from above `lmax`, so give `cl` to 3 Nside - 1. A shorter one keeps its last value.
        """
        ell = np.minimum(np.arange(3 * self.nside), cl.shape[-1] - 1)
        return np.hstack([part.expect(np.broadcast_to(cl[..., ell], (self._stokes, ell.size))) for part in self.parts])


def _parts(
    window: Window, mask: np.ndarray | None, weights: np.ndarray | None, spin: int, lmax: int, width: int
) -> tuple[list[Bins], np.ndarray]:
    """The bins of the whole window, then those that only HEALPix's equatorial belt can measure; and all their edges.

    Rings in the polar caps, |sin b| > 2/3, confuse ℓ with 4.9 Nside - ℓ. That adds power from 2.5 Nside, and from
    1.75 Nside turns enough E into B to matter. In the belt nothing below 3 Nside is confused.
    """
    nside, belt = window.nside, np.abs(pixel_sin_latitude(window.nside)) <= 2 / 3 + 1e-6
    weight = np.ones(belt.size, np.float32) if window.values is None else window.values**2
    in_belt = weight[belt].sum(dtype=float) / weight.sum(dtype=float)
    # On the full sky, where the transform is iterated, less is confused.
    safe = int(nside * ((2 if spin else 3) if mask is None else 1.75 if spin else 2.5))
    if lmax > safe and 0.1 <= in_belt <= 0.9999:
        upper = _edges(lmax, max(width, _BELT_WIDTH) if mask is None else width)
        if split := int(np.searchsorted(upper, safe + 1, side="right")) - 1:
            lower = _edges(upper[split] - 1, width)
            with suppress(CmbnetError):  # the mask's share of the belt is too narrow to apodize
                equatorial = Bins(Window(nside, belt if mask is None else mask & belt, spin, weights), upper, split)
                return [Bins(window, lower), equatorial], np.append(lower, upper[split + 1 :])
    edges = _edges(lmax if in_belt > 0.9999 else min(lmax, safe), width)
    return [Bins(window, edges)], edges


def _edges(lmax: int, width: int) -> np.ndarray:
    """The last bin takes the remainder, since a narrow one couldn't be decoupled."""
    return np.append(2 + width * np.arange(max(1, (lmax - 1) // width)), lmax + 1)


def _check(nside: int, spin: int, lmax: int, bin_width: int | None) -> None:
    if spin not in (0, 2):
        raise CmbnetError(f"spin is {spin}: use 0 for T or 2 for Q and U")
    if not 2 <= lmax < 3 * nside:
        raise CmbnetError(f"lmax is {lmax}: at Nside {nside} choose one from 2 to {3 * nside - 1}")
    if bin_width is not None and bin_width < 1:
        raise CmbnetError(f"bin_width is {bin_width}: choose 1 or more")
