"""A cleaned sky, which writes and plots itself."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cmbnet.calibration import Calibration
from cmbnet.cleaners.protocol import Cleaned
from cmbnet.instrument.bands import Instrument
from cmbnet.prediction.components import COMPONENTS
from cmbnet.prediction.weights import Weights
from cmbnet.sphere.fits import COLUMN_NAMES, UNSEEN, write_map
from cmbnet.sphere.transforms import nside_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FAINT_PERCENTILE = 90  # the Galaxy's colour scales end here, or they would show nothing but its plane


class Transfer(NamedTuple):
    """The measured response to a signal that was added before the fit, in bins of ℓ."""

    ell: np.ndarray
    response: np.ndarray
    """(stokes, bin)."""
    error: np.ndarray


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
    sky_weights: np.ndarray | None = None
    """With those, how much each pixel counts in the spectra, if the depth or the foregrounds are uneven."""
    calibration: Calibration = field(default_factory=Calibration)
    """How the bands agreed, and what they were corrected by."""
    dipole_removed: bool = False
    frame: str = "G"
    """G (Galactic), or with `frame="native"` the maps' own, which may be C (equatorial) or E (ecliptic)."""
    component: str = "cmb"
    deproject: tuple[str, ...] = ()
    weights: Weights | None = None
    """What was fitted, for `weights=`. None for a method that isn't linear."""
    transfer: Transfer | None = None
    split: tuple[Prediction, ...] = ()
    """For TQU, the result in T and that in Q and U, each with its own bands, calibration and kept sky."""

    @property
    def cmb(self) -> np.ndarray:
        """(field, pixel) in µK_CMB at the instrument's target beam; zero where there is no result."""
        return self.cleaned.cmb

    @property
    def map(self) -> np.ndarray:
        """The component in its `unit`: (field, pixel), or (band, field, pixel) for the foregrounds."""
        if self.component != "foregrounds":
            return self.cmb
        if not self.split:
            return self.cmb.reshape(len(self.instrument.bands), len(self.fields), -1)
        intensity, polarization = self.split
        maps = np.pad(intensity.map, ((0, 0), (0, 2), (0, 0)), constant_values=np.nan)
        maps[np.isin(self.instrument.names, polarization.instrument.names), 1:] = polarization.map
        return maps

    @property
    def unit(self) -> str:
        """As FITS spells it. Compton y has none."""
        return COMPONENTS[self.component].fits_unit

    @property
    def kept(self) -> np.ndarray:
        return self.cleaned.kept

    @property
    def nside(self) -> int:
        return nside_of(self.cmb)

    @property
    def fwhm_arcmin(self) -> float | None:
        """Of the Gaussian beam. None for the foregrounds, which have each band's own."""
        return None if self.component == "foregrounds" else self.instrument.target_fwhm_arcmin

    @property
    def parts(self) -> tuple[Prediction, ...]:
        """The `split`, or this alone."""
        return self.split or (self,)

    def summary(self) -> dict[str, Any]:
        """Plain data. `outside_training` is a fraction of the kept sky."""
        if self.split:
            return self.split[0].summary() | {"fields": self.fields, "polarization": self.split[1].summary()}
        sigma, outside = self.cleaned.sigma, self.cleaned.outside
        return {
            "method": self.method,
            "model": None if self.model is None else dict(self.model),
            "component": self.component,
            "unit": self.unit,
            "deproject": list(self.deproject),
            "instrument": self.instrument.name,
            "bands": list(self.instrument.names),
            "fields": self.fields,
            "nside": self.nside,
            "frame": self.frame,
            "fwhm_arcmin": self.fwhm_arcmin,
            "pixel_window": self.pixel_window,
            "sky_fraction": float(self.kept.mean()),
            "rms_uk": float(np.sqrt(np.square(self.cmb).sum(dtype=float) / (len(self.cmb) * self.kept.sum()))),
            "median_sigma_uk": None if sigma is None else float(np.median(sigma[:, self.kept])),
            "outside_training": None if outside is None else float(outside[self.kept].mean()),
            "filled": None if self.cleaned.filled is None else float(self.cleaned.filled[self.kept].mean()),
            "calibration": self.calibration.plain(),
            "dipole_removed": self.dipole_removed,
        }

    def plot(self) -> Figure:
        """The map and its error, as a matplotlib figure. A notebook shows this when a cell ends with the prediction."""
        from cmbnet.report.maps import Panel, sky_maps

        about, panels = COMPONENTS[self.component], []
        for part in self.parts:
            for (band, key), values in zip(part._rows(), part.cmb, strict=True):
                if self.component == "cmb":
                    panels.append(Panel(f"cleaned {key}", values))
                    continue
                scale, unit = (1e6, "× 10⁻⁶") if self.component == "y" else (1, about.unit)
                sample = scale * values[part.kept][:: 1 + values.size // 50_000]
                middle, percentile = np.median(sample), 99 if self.component == "y" else _FAINT_PERCENTILE
                limit = float(np.percentile(np.abs(sample - middle), percentile))
                title = (f"band {band}" if band else about.title) + f", {key}" * (self.fields != "T")
                panels.append(Panel(title, scale * values - (middle if band else 0), limit, unit))
        for part in self.parts:
            if part.cleaned.sigma is not None:
                for (band, key), sigma in zip(part._rows(), part.cleaned.sigma, strict=True):
                    panels.append(Panel(f"1σ error of {key} {band}".strip(), sigma, unit=about.unit, signed=False))
        return sky_maps(panels, kept=self.kept)

    def _repr_png_(self) -> bytes:
        self.plot().savefig(png := io.BytesIO(), format="png")
        return png.getvalue()

    def __repr__(self) -> str:
        bands = f"{self.instrument.name} {', '.join(self.instrument.names)}"
        what = self.fields if self.component == "cmb" else f"{self.component} in {self.fields}"
        return f"<Prediction: {what} by {self.method} from {bands}, Nside {self.nside}>"

    def write(self, path: str | Path, *, cards: Mapping[str, Any] | None = None) -> None:
        """A HEALPix FITS file: the signal, then the model's error maps and flags. `cards` are added to its header."""
        signal, errors = dict[str, np.ndarray](), dict[str, np.ndarray]()
        for part in self.parts:
            for (band, key), values in zip(part._rows(), part.cmb, strict=True):
                signal[_column(band, key)] = part._marked(values)
            if part.cleaned.sigma is not None:
                names = (f"{_column(band, key).removesuffix('_STOKES')}_SIGMA" for band, key in part._rows())
                errors |= dict(zip(names, map(part._marked, part.cleaned.sigma), strict=True))
        flags = {} if self.cleaned.outside is None else {"OUTSIDE": self.cleaned.outside}
        flags |= {} if self.cleaned.filled is None else {"FILLED": self.cleaned.filled}
        write_map(
            Path(path),
            self.cmb[:0],
            fields="",
            unit=self.unit,
            fwhm_arcmin=self.fwhm_arcmin,
            pixel_window=self.pixel_window,
            frame=self.frame,
            extra=signal | errors | flags,
            cards=self._provenance() | dict(cards or {}),
        )

    def _rows(self) -> list[tuple[str, str]]:
        """The band, if the component is in bands, and the field of each row of one part's map."""
        bands = self.instrument.names if self.component == "foregrounds" else ("",)
        return [(band, key) for band in bands for key in self.fields]

    def _marked(self, values: np.ndarray) -> np.ndarray:
        return values if self.kept.all() else np.where(self.kept, values, np.float32(UNSEEN))

    def _provenance(self) -> dict[str, Any]:
        cards: dict[str, Any] = {
            "CREATOR": f"cmbnet {version('cmbnet')}",
            "METHOD": self.method,
            "INSTRUME": self.instrument.name,
            "BANDS": ",".join(self.instrument.names),
        }
        optional = {
            "EXTNAME": None if self.component == "cmb" else f"{self.component.upper()}-MAP",
            "FREQ": COMPONENTS[self.component].ghz,
            "DEPROJ": ",".join(self.deproject) or None,
            "POLBANDS": ",".join(self.split[1].instrument.names) if self.split else None,
            "CKPTSHA": (self.model or {}).get("sha256"),
            "CKPTSTEP": (self.model or {}).get("step"),
        }
        return cards | {key: value for key, value in optional.items() if value is not None}


def _column(band: str, field: str) -> str:
    """Such as I_STOKES, or I_143 for one band's. A column's name can hold only letters, digits and underscores."""
    word = "".join(letter if letter.isascii() and letter.isalnum() else f"_{ord(letter):X}" for letter in band)
    return COLUMN_NAMES[field].replace("STOKES", word or "STOKES")


def joined(parts: Sequence[Prediction]) -> Prediction:
    """One result, or that in T and that in Q and U as one. Its `kept` is the sky that both keep."""
    if len(parts) == 1:
        return parts[0]
    first, second = parts
    both = Weights(first.weights.parts + second.weights.parts) if first.weights and second.weights else None
    return replace(
        first,
        cleaned=_stacked(first.cleaned, second.cleaned),
        fields="TQU",
        halves=tuple(map(_stacked, first.halves, second.halves, strict=True)),
        weights=both,
        split=(first, second),
    )


def _stacked(first: Cleaned, second: Cleaned) -> Cleaned:
    sigma = None if first.sigma is None or second.sigma is None else np.concatenate([first.sigma, second.sigma])
    flags = [each.outside for each in (first, second) if each.outside is not None]
    outside = np.logical_or.reduce(flags) if flags else None
    return Cleaned(np.concatenate([first.cmb, second.cmb]), first.kept & second.kept, sigma, outside, first.filled)
