"""Power spectra of cleaned maps, with the mask, the beam and the pixel window corrected."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cmbnet.errors import CmbnetError
from cmbnet.prediction.result import Prediction
from cmbnet.sky.theory import planck_2018_spectra
from cmbnet.spectra import DlEstimator
from cmbnet.sphere import beams
from cmbnet.sphere.arrays import as_mask
from cmbnet.sphere.transforms import nside_of

logger = logging.getLogger(__name__)

_AVERAGED_MODES = 40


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
    errors: dict[str, np.ndarray]
    """The 1σ errors of those curves that measure the sky, from its own variance and the noise's."""
    theory: np.ndarray | None
    """(name, bin): Planck 2018's best fit, for the CMB."""

    def plain(self) -> dict[str, Any]:
        def named(curve: np.ndarray) -> dict[str, list[float]]:
            return dict(zip(self.names, curve.tolist(), strict=True))

        return {
            "sky_fraction": self.sky_fraction,
            "ell": self.ell.tolist(),
            "modes": self.modes.tolist(),
            "dl_uk2": {key: named(curve) for key, curve in self.curves.items()},
            "error_uk2": {key: named(error) for key, error in self.errors.items()},
            "theory_dl_uk2": None if self.theory is None else named(self.theory),
        }


def spectra(prediction: Prediction, *, mask: ArrayLike | None = None) -> Spectra | None:
    """The `auto` spectrum and, given halves, their `cross` spectrum, which has no noise bias, and the `noise`.

    For Q and U, `nulled_cross` has far less foreground bias too. `mask` cuts more sky than the cleaning did.
    Q or U alone has no spectrum.
    """
    if prediction.fields in ("Q", "U"):
        return None
    kept = np.logical_and.reduce([part.kept for part in (prediction.cleaned, *prediction.halves)])
    maps = {"whole": prediction.cmb}
    pairs = {"auto": ("whole", "whole")}
    # Two halves crossed are their mean's power less that of half their difference.
    for name, halves in {"": [half.cmb for half in prediction.halves], "nulled ": prediction.nulled_halves}.items():
        if halves:
            maps |= {f"{name}mean": (halves[0] + halves[1]) / 2, f"{name}noise": (halves[0] - halves[1]) / 2}
            pairs |= {f"{name}{part}": (f"{name}{part}",) * 2 for part in ("mean", "noise")}
    if prediction.nulled_halves:
        pairs |= {f"shared {part}": (part, f"nulled {part}") for part in ("mean", "noise")}
    found = band_powers(
        maps, pairs, narrowed(kept, mask), fwhm_arcmin=prediction.instrument.target_fwhm_arcmin,
        pixel_window=prediction.pixel_window, weights=prediction.sky_weights,
    )  # fmt: skip
    if not found:
        return None
    power, curves = found.curves, {"auto": found.curves["auto"]}
    products = {"auto": [(power["auto"], power["auto"], power["auto"])]}
    for key, own, shared in (("cross", "", ""), ("nulled_cross", "nulled ", "shared ")):
        if f"{own}mean" in power:
            curves |= {key: power[f"{shared}mean"] - power[f"{shared}noise"], "noise": power["noise"]}
            products[key] = [(power[each], power[own + each], power[shared + each]) for each in ("mean", "noise")]
    errors = {key: gaussian_error(found.modes, *each) for key, each in products.items()}
    return replace(found, curves=curves, errors=errors, theory=found.theory if prediction.component == "cmb" else None)


def gaussian_error(modes: np.ndarray, *products: tuple[np.ndarray, np.ndarray, np.ndarray]) -> np.ndarray:
    """Of a sum of independent cross-spectra, each given by its two maps' powers and itself (Knox 1995).

    The powers are averaged over a few modes, or a bin that is low by chance would get too small an error.
    """
    middle = np.cumsum(modes) - modes / 2
    near = (np.abs(middle[:, None] - middle) <= _AVERAGED_MODES / 2) * modes
    near = (near / near.sum(axis=1, keepdims=True)).T
    return np.sqrt(sum(np.abs(a @ near * (b @ near)) + (cross @ near) ** 2 for a, b, cross in products) / modes)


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
    weights: np.ndarray | None = None,
) -> Spectra | None:
    """The cross-spectrum of each pair of the named (stokes, pixel) maps, which share a beam; None on too little sky."""
    nside, spin = nside_of(kept), 2 * (len(next(iter(maps.values()))) - 1)
    ell = np.arange(3 * nside)
    window = beams.gaussian_beam(fwhm_arcmin, ell[-1], spin=spin)
    if pixel_window:
        window *= beams.pixel_window(nside, ell[-1], spin=spin)
    try:
        estimator = DlEstimator(nside, window, mask=kept, spin=spin, weights=weights)
    except CmbnetError as error:
        logger.warning("There are no spectra: %s", error)
        return None
    alm = {name: estimator.alm(values) for name, values in maps.items()}
    curves = {name: estimator.dl(alm[a], alm[b]) for name, (a, b) in pairs.items()}
    names, cl = ("EE", "BB") if spin else ("TT",), planck_2018_spectra(ell[-1])
    theory = estimator.expected(np.stack([cl[name] for name in names]))
    return Spectra(names, estimator.ell, estimator.modes, float(kept.mean()), curves, {}, theory)
