"""One way to clean observed maps, with a network or an ILC."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from cmbnet import ilc
from cmbnet.cleaners.protocol import Cleaned
from cmbnet.errors import CmbnetError
from cmbnet.ilc.nulling import nulled_halves
from cmbnet.inference import Model
from cmbnet.instrument.bands import Instrument
from cmbnet.resources import require_memory
from cmbnet.sphere.fits import COLUMN_NAMES, write_map
from cmbnet.sphere.inpaint import inpaint
from cmbnet.sphere.levels import remove_mean
from cmbnet.sphere.masks import usable_pixels
from cmbnet.sphere.transforms import nside_of


@dataclass(frozen=True, eq=False)
class Prediction:
    """A cleaned sky, and what is needed to use it."""

    cleaned: Cleaned
    fields: str
    method: str
    instrument: Instrument
    """With only the bands that were used."""
    pixel_window: bool
    halves: tuple[Cleaned, ...] = ()
    """Two data splits, each cleaned alone, if they were given."""
    model: Mapping[str, Any] | None = None
    """The network's provenance."""
    nulled_halves: tuple[np.ndarray, ...] = ()
    """For Q and U, the splits again with less foreground and more noise, where every part is kept."""

    @property
    def cmb(self) -> np.ndarray:
        """(field, pixel) in µK_CMB at the instrument's target beam; zero where not `kept`."""
        return self.cleaned.cmb

    @property
    def kept(self) -> np.ndarray:
        return self.cleaned.kept

    @property
    def nside(self) -> int:
        return nside_of(self.cmb)

    def summary(self) -> dict[str, Any]:
        """Plain data. `outside_training` is a fraction of the kept sky."""
        sigma, outside = self.cleaned.sigma, self.cleaned.outside
        return {
            "method": self.method,
            "model": None if self.model is None else dict(self.model),
            "instrument": self.instrument.name,
            "bands": list(self.instrument.names),
            "fields": self.fields,
            "nside": self.nside,
            "fwhm_arcmin": self.instrument.target_fwhm_arcmin,
            "pixel_window": self.pixel_window,
            "sky_fraction": float(self.kept.mean()),
            "rms_uk": float(np.sqrt(np.square(self.cmb).sum(dtype=float) / (len(self.cmb) * self.kept.sum()))),
            "median_sigma_uk": None if sigma is None else float(np.median(sigma[:, self.kept])),
            "outside_training": None if outside is None else float(outside[self.kept].mean()),
        }

    def write(self, path: str | Path, *, cards: Mapping[str, Any] | None = None) -> None:
        """A HEALPix FITS file: the signal, then the model's error maps and flags. `cards` are added to its header."""
        extra: dict[str, np.ndarray] = {}
        if self.cleaned.sigma is not None:
            names = (COLUMN_NAMES[field].replace("STOKES", "SIGMA") for field in self.fields)
            extra |= dict(zip(names, self.cleaned.sigma, strict=True))
        if self.cleaned.outside is not None:
            extra["OUTSIDE"] = self.cleaned.outside
        provenance: dict[str, Any] = {
            "CREATOR": f"cmbnet {version('cmbnet')}",
            "METHOD": self.method,
            "INSTRUME": self.instrument.name,
            "BANDS": ",".join(self.instrument.names),
        }
        if self.model is not None:
            provenance |= {"CKPTSHA": self.model.get("sha256"), "CKPTSTEP": self.model.get("step")}
        write_map(
            Path(path),
            self.cmb,
            fields=self.fields,
            valid=self.kept,
            fwhm_arcmin=self.instrument.target_fwhm_arcmin,
            pixel_window=self.pixel_window,
            extra=extra,
            cards=provenance | dict(cards or {}),
        )


def predict(
    maps: np.ndarray | Sequence[np.ndarray],
    *,
    model: Model | None = None,
    method: str | None = None,
    instrument: Instrument | None = None,
    mask: np.ndarray | None = None,
    halves: Sequence[np.ndarray] = (),
    pixel_window: bool = True,
) -> Prediction:
    """Clean RING, Galactic maps in µK_CMB with a `model`, or with an ILC `method` for an `instrument`.

    `maps` is (band, pixel) for T or (band, stokes, pixel), and `halves` is two more like it. Pixels outside `mask`,
    and those that are NaN or UNSEEN in any band, are left out. `pixel_window` says whether the maps carry one, as
    observed maps do: the result then carries the same. A cleaned T map has zero mean.
    """
    if model is not None and method is None and instrument is None:
        instrument = model.survey.observed
    elif model is not None or method is None or instrument is None:
        raise CmbnetError("give either model=, or method= and instrument=")
    instrument = instrument.select()
    stack, *splits = (_band_maps(each, instrument) for each in (maps, *halves))
    if len(splits) not in (0, 2) or any(split.shape != stack.shape for split in splits):
        raise CmbnetError(f"halves must be two sets of maps, each of shape {stack.shape}")
    if mask is not None and np.shape(mask) != stack.shape[-1:]:
        raise CmbnetError(f"the mask has shape {np.shape(mask)}, and the maps have {stack.shape[-1]} pixels")
    kept = usable_pixels(stack) if mask is None else usable_pixels(stack) & (np.asarray(mask) > 0.5)
    if not kept.any():
        raise CmbnetError("no pixel is both kept by the mask and valid in every band: check the mask and the maps")

    if model is not None:
        cleaned, *parts = (model.clean(each, mask=kept) for each in (stack, *splits))
        fields, name, provenance = str(model.survey.fields), model.name, model.provenance
    else:
        fields, name, provenance = "T" if stack.shape[1] == 1 else "QU", str(method), None
        cleaned, *parts = _combine(stack, splits, instrument, name, kept)
    nulled = []
    if splits and fields == "QU" and len(stack) > 1:
        common = cleaned.kept & parts[0].kept & parts[1].kept
        nulled = nulled_halves(splits[0], splits[1], instrument, common)
    return Prediction(cleaned, fields, name, instrument, pixel_window, tuple(parts), provenance, tuple(nulled))


def require_ilc_memory(bands: int, n_stokes: int, nside: int) -> None:
    """Refuse an ILC whose maps, coefficients and work space can't fit."""
    n_bytes = 4 * (5 * bands + 12) * n_stokes * 12 * nside**2
    require_memory(n_bytes, f"an ILC of {bands} bands at Nside {nside}", fix="lower nside=")


def _band_maps(maps: np.ndarray | Sequence[np.ndarray], instrument: Instrument) -> np.ndarray:
    if len({np.shape(band) for band in maps}) > 1:
        raise CmbnetError("the bands' maps differ in shape: bring them to one Nside, as read_observations does")
    stack = np.ma.filled(np.ma.asarray(maps, np.float32), np.nan)
    stack = stack[:, None] if stack.ndim == 2 else stack
    nside = nside_of(stack)
    if stack.shape not in ((len(instrument.bands), n, 12 * nside**2) for n in (1, 2)) or nside & (nside - 1):
        raise CmbnetError(
            f"maps of shape {stack.shape} aren't HEALPix maps of the bands {', '.join(instrument.names)}: "
            "give (band, pixel) for T or (band, 2, pixel) for Q and U"
        )
    return stack


def _combine(
    maps: np.ndarray, halves: list[np.ndarray], instrument: Instrument, method: str, kept: np.ndarray
) -> list[Cleaned]:
    """The ILC of the maps, then of each half with the same weights."""
    lmax, spin = 3 * nside_of(maps) - 1, 2 * (maps.shape[1] - 1)
    beams, target = instrument.beams(lmax, spin=spin), instrument.target_beam(lmax, spin=spin)
    fitted = ilc.fit(maps, beams, target, method=method, mask=kept)
    results = [Cleaned(fitted.cmb, kept)]
    for half in halves:
        own = kept & usable_pixels(half)
        results.append(Cleaned(fitted.apply(inpaint(half, own) if (own != kept).any() else half) * own, own))
    for result in results if spin == 0 else ():
        remove_mean(result.cmb, result.kept)
    return results
