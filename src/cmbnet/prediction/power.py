"""Power spectra of cleaned maps, with the mask, the beam and the pixel window corrected."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cmbnet.errors import CmbnetError
from cmbnet.prediction.result import Prediction
from cmbnet.spectra import DlEstimator
from cmbnet.sphere import beams
from cmbnet.sphere.arrays import as_mask
from cmbnet.sphere.transforms import nside_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Spectra:
    """Band powers D_ℓ = ℓ(ℓ + 1) C_ℓ / 2π in µK²."""

    names: tuple[str, ...]
    """TT, or EE and BB."""
    ell: np.ndarray
    modes: np.ndarray
    sky_fraction: float
    curves: dict[str, np.ndarray]
    """Each (name, bin)."""

    def plain(self) -> dict[str, Any]:
        curves = {key: dict(zip(self.names, curve.tolist(), strict=True)) for key, curve in self.curves.items()}
        bins = {"ell": self.ell.tolist(), "modes": self.modes.tolist()}
        return {"sky_fraction": self.sky_fraction, **bins, "dl_uk2": curves}


def spectra(prediction: Prediction, *, mask: ArrayLike | None = None) -> Spectra | None:
    """The `auto` spectrum and, given halves, their `cross` spectrum, which has no noise bias, and the `noise`.

    For Q and U, `nulled_cross` has far less foreground bias too. `mask` cuts more sky than the cleaning did.
    Q or U alone has no spectrum.
    """
    if prediction.fields in ("Q", "U"):
        return None
    kept = np.logical_and.reduce([part.kept for part in (prediction.cleaned, *prediction.halves)])
    maps = {"auto": prediction.cmb} | {f"half{i}": half.cmb for i, half in enumerate(prediction.halves)}
    pairs = {"auto": ("auto", "auto")}
    if prediction.halves:
        maps["noise"] = (maps["half0"] - maps["half1"]) / 2
        pairs |= {"cross": ("half0", "half1"), "noise": ("noise", "noise")}
    for i, half in enumerate(prediction.nulled_halves):
        maps[f"nulled{i}"], pairs[f"nulled{i}"] = half, (f"nulled{i}", f"half{1 - i}")
    fwhm_arcmin, kept = prediction.instrument.target_fwhm_arcmin, narrowed(kept, mask)
    found = band_powers(maps, pairs, kept, fwhm_arcmin=fwhm_arcmin, pixel_window=prediction.pixel_window)
    if found and prediction.nulled_halves:
        found.curves["nulled_cross"] = (found.curves.pop("nulled0") + found.curves.pop("nulled1")) / 2
    return found


def narrowed(kept: np.ndarray, mask: ArrayLike | None) -> np.ndarray:
    """The pixels that both keep, of which there must be some."""
    both = kept if mask is None else kept & as_mask(mask, nside_of(kept))
    if not both.any():
        raise CmbnetError("the maps, the masks and the reference have no pixel in common: check what each covers")
    return both


def band_powers(
    maps: Mapping[str, np.ndarray],
    pairs: Mapping[str, tuple[str, str]],
    kept: np.ndarray,
    *,
    fwhm_arcmin: float,
    pixel_window: bool,
) -> Spectra | None:
    """The cross-spectrum of each pair of the named (stokes, pixel) maps, which share a beam; None on too little sky."""
    nside, spin = nside_of(kept), 2 * (len(next(iter(maps.values()))) - 1)
    ell = np.arange(3 * nside)
    window = beams.gaussian_beam(fwhm_arcmin, ell[-1], spin=spin)
    if pixel_window:
        window *= beams.pixel_window(nside, ell[-1], spin=spin)
    try:
        estimator = DlEstimator(nside, window, mask=kept, spin=spin)
    except CmbnetError as error:
        logger.warning("There are no spectra: %s", error)
        return None
    alm = {name: estimator.alm(values) for name, values in maps.items()}
    curves = {name: estimator.dl(alm[a], alm[b]) for name, (a, b) in pairs.items()}
    return Spectra(("EE", "BB") if spin else ("TT",), estimator.ell, estimator.modes, float(kept.mean()), curves)
