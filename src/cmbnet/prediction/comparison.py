"""A cleaned map against somebody else's, as Wang et al. 2022 compare theirs with Planck's."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cmbnet.errors import CmbnetError
from cmbnet.metrics.maps import high_latitude
from cmbnet.observations.entry import Mask
from cmbnet.observations.frames import mask_in, rotated_mask
from cmbnet.prediction.power import Spectra, band_powers, narrowed
from cmbnet.prediction.result import Prediction
from cmbnet.sphere import beams
from cmbnet.sphere.arrays import as_maps, with_data
from cmbnet.sphere.fits import SkyMap, check_amplitude
from cmbnet.sphere.masks import apodize
from cmbnet.sphere.offsets import Offsets
from cmbnet.sphere.resample import resample, resample_mask
from cmbnet.sphere.spectra import cross_spectrum
from cmbnet.sphere.transforms import analysis, nside_of
from cmbnet.units import pixel_arcmin

_BEAM_TOLERANCE = 0.03


@dataclass(frozen=True, eq=False)
class Comparison:
    """Both maps (field, pixel) at the coarser Nside and the wider beam, less monopole and dipole over `kept`."""

    cleaned: np.ndarray
    reference: np.ndarray
    kept: np.ndarray
    fwhm_arcmin: float
    rms_uk: dict[str, float | None]
    """Of the difference, over all the common sky (`all`), at |b| > 20° (`high_latitude`) and in the mask (`mask`)."""
    spectra: Spectra | None
    """Of `cleaned`, `reference` and their `difference`, in the mask."""
    beam_assumed: bool = False
    """Whether the reference stated no beam, and was found to have the cleaned map's."""

    def plain(self) -> dict[str, Any]:
        return {
            "beam_assumed": self.beam_assumed,
            "nside": nside_of(self.kept),
            "fwhm_arcmin": self.fwhm_arcmin,
            "sky_fraction": float(self.kept.mean()),
            "rms_uk": self.rms_uk,
            "mse_uk2": {region: None if rms is None else rms**2 for region, rms in self.rms_uk.items()},
            "spectra": self.spectra.plain() if self.spectra else None,
        }


def compare(
    prediction: Prediction, reference: SkyMap | ArrayLike, *, mask: Mask = None, spectra: bool = True
) -> Comparison:
    """Compare with a map of T, or of Q and U, at any Nside in the prediction's frame.

    One that states no beam must have the cleaned map's. `mask` gives a further region to score, and is where the
    spectra are taken.
    """
    own_fwhm, polarized = prediction.instrument.target_fwhm_arcmin, prediction.fields != "T"
    if not isinstance(reference, SkyMap):
        values = np.atleast_2d(as_maps(reference, name="the reference"))
        valid = with_data(values)
        check_amplitude(values, valid, "the reference")
        reference = SkyMap(np.where(valid, values, 0), valid, None, prediction.pixel_window)
    if reference.values.shape != (1 + polarized, 12 * reference.nside**2):
        raise CmbnetError(f"a reference of shape {reference.values.shape} isn't a map of {'QU' if polarized else 'T'}")
    their_fwhm = own_fwhm if reference.fwhm_arcmin is None else reference.fwhm_arcmin
    nside, fwhm_arcmin = min(prediction.nside, reference.nside), max(own_fwhm, their_fwhm)
    kept = narrowed(resample_mask(prediction.kept, nside), resample_mask(reference.valid, nside))

    # Q or U alone is smoothed as a scalar, which is accurate except beside the poles.
    theirs = reference.values[["QU".index(field) for field in prediction.fields]] if polarized else reference.values
    cleaned, theirs = (
        _matched(sky, nside, fwhm_arcmin, pixel_window=prediction.pixel_window)
        for sky in (
            SkyMap(prediction.cmb, prediction.kept, own_fwhm, prediction.pixel_window),
            SkyMap(theirs, reference.valid, their_fwhm, reference.pixel_window),
        )
    )
    regions = {"all": kept, "high_latitude": kept & rotated_mask(high_latitude(nside), "G", prediction.frame)}
    if mask is not None:
        regions["mask"] = narrowed(kept, mask_in(prediction.frame, mask, nside, stokes="QU" if polarized else "T"))
    if reference.fwhm_arcmin is None:
        _require_same_beam(
            cleaned, theirs, regions["high_latitude"] if regions["high_latitude"].any() else kept, own_fwhm
        )
    rms_uk = {
        name: float(np.sqrt(Offsets(region, dipole=not polarized).mse(cleaned - theirs).mean()))
        if region.any()
        else None
        for name, region in regions.items()
    }
    powers = None
    if spectra and prediction.fields in ("T", "QU"):
        maps = {"cleaned": cleaned, "reference": theirs, "difference": cleaned - theirs}
        pairs, region = {name: (name, name) for name in maps}, regions.get("mask", kept)
        powers = band_powers(maps, pairs, region, fwhm_arcmin=fwhm_arcmin, pixel_window=prediction.pixel_window)
    offsets = Offsets(kept, dipole=not polarized)
    return Comparison(
        offsets.remove(cleaned),
        offsets.remove(theirs),
        kept,
        fwhm_arcmin,
        rms_uk,
        powers,
        reference.fwhm_arcmin is None,
    )


def _require_same_beam(cleaned: np.ndarray, theirs: np.ndarray, region: np.ndarray, fwhm_arcmin: float) -> None:
    """Refuse a reference whose response to the CMB falls or rises with ℓ against the cleaned map's."""
    lmax = 2 * nside_of(region)
    weights, offsets = (
        apodize(region, 3 * pixel_arcmin(nside_of(region)) / 60),
        Offsets(region, dipole=len(cleaned) == 1),
    )
    ours, other = (analysis(offsets.remove(maps) * weights, lmax)[0] for maps in (cleaned, theirs))
    modes = 2 * np.arange(lmax + 1) + 1
    edges = np.unique(np.geomspace(min(8, lmax // 2), lmax, 10).astype(int))[:-1]
    own, cross, their_own = (
        np.add.reduceat(modes * cross_spectrum(a, b), edges) for a, b in ((ours, ours), (ours, other), (other, other))
    )
    # Noise in either map lowers one of these two ratios and raises the other, so the true one lies between them.
    alike = cross > 0.8 * np.sqrt(own * their_own)
    if alike.sum() > 2:
        least, most = (cross / own)[alike], (their_own / cross)[alike]
        if (least / most[0]).max() > 1 + _BEAM_TOLERANCE or (most / least[0]).min() < 1 - _BEAM_TOLERANCE:
            raise CmbnetError(
                f"the reference states no beam, and its small scales show another than the cleaned map's "
                f"{fwhm_arcmin:g}′: give it with reference_fwhm_arcmin=, or in the file's BEAMSIZE"
            )


def _matched(sky: SkyMap, nside: int, fwhm_arcmin: float, *, pixel_window: bool) -> np.ndarray:
    """The map at an Nside no finer and a beam no narrower than its own, with or without a pixel window."""
    lmax, spin = 3 * nside - 1, 2 * (len(sky.values) - 1)
    window = beams.gaussian_beam(np.sqrt(fwhm_arcmin**2 - (sky.fwhm_arcmin or 0) ** 2), lmax, spin=spin)
    window *= beams.pixel_window(nside, lmax, spin=spin) ** (int(pixel_window) - int(sky.pixel_window))
    change = None if np.all(window == 1) else window
    values = resample(sky.values, nside, valid=sky.valid, pixel_window=sky.pixel_window, window=change)
    return np.where(resample_mask(sky.valid, nside), values, 0)
