"""A cleaned sky, which writes and plots itself."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cmbnet.calibration import Calibration
from cmbnet.cleaners.protocol import Cleaned
from cmbnet.instrument.bands import Instrument
from cmbnet.sphere.fits import COLUMN_NAMES, write_map
from cmbnet.sphere.transforms import nside_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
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
    calibration: Calibration = field(default_factory=Calibration)
    """How the bands agreed, and what they were corrected by."""
    dipole_removed: bool = False
    frame: str = "G"
    """G (Galactic), or with `frame="native"` the maps' own, which may be C (equatorial) or E (ecliptic)."""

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
            "frame": self.frame,
            "fwhm_arcmin": self.instrument.target_fwhm_arcmin,
            "pixel_window": self.pixel_window,
            "sky_fraction": float(self.kept.mean()),
            "rms_uk": float(np.sqrt(np.square(self.cmb).sum(dtype=float) / (len(self.cmb) * self.kept.sum()))),
            "median_sigma_uk": None if sigma is None else float(np.median(sigma[:, self.kept])),
            "outside_training": None if outside is None else float(outside[self.kept].mean()),
            "calibration": self.calibration.plain(),
            "dipole_removed": self.dipole_removed,
        }

    def plot(self) -> Figure:
        """The map and its error, as a matplotlib figure. A notebook shows this when a cell ends with the prediction."""
        from cmbnet.report.maps import Panel, sky_maps

        panels = [Panel(f"cleaned {key}", values) for key, values in zip(self.fields, self.cmb, strict=True)]
        if self.cleaned.sigma is not None:
            errors = zip(self.fields, self.cleaned.sigma, strict=True)
            panels += [Panel(f"1σ error of {key}", sigma, signed=False) for key, sigma in errors]
        return sky_maps(panels, kept=self.kept)

    def _repr_png_(self) -> bytes:
        self.plot().savefig(png := io.BytesIO(), format="png")
        return png.getvalue()

    def __repr__(self) -> str:
        bands = f"{self.instrument.name} {', '.join(self.instrument.names)}"
        return f"<Prediction: {self.fields} by {self.method} from {bands}, Nside {self.nside}>"

    def write(self, path: str | Path, *, cards: Mapping[str, Any] | None = None) -> None:
        """A HEALPix FITS file: the signal, then the model's error maps and flags. `cards` are added to its header."""
        extra: dict[str, np.ndarray] = {}
        if self.cleaned.sigma is not None:
            names = (COLUMN_NAMES[key].replace("STOKES", "SIGMA") for key in self.fields)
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
            frame=self.frame,
            extra=extra,
            cards=provenance | dict(cards or {}),
        )
