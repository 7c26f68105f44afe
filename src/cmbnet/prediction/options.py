"""The options of `cmbnet predict`."""

import glob
from typing import Any, Literal, Self

from pydantic import NonNegativeFloat, NonNegativeInt, field_validator, model_validator

from cmbnet.ilc import METHODS, IlcName
from cmbnet.settings import Settings
from cmbnet.simulation.survey import Nside

ComponentName = Literal["cmb", "y", "dust", "synchrotron", "co", "foregrounds"]


class PredictOptions(Settings):
    """See conf/predict.yaml."""

    maps: tuple[str, ...] = ()
    unit: str | tuple[str | None, ...] | None = None
    mask: str | None = None
    halves: tuple[tuple[str, ...], ...] = ()
    pixel_window: bool = True
    input_frame: str | None = None
    frame: Literal["galactic", "native"] = "galactic"
    calibrate: bool = True
    ckpt: str | None = None
    network: str | None = None
    method: IlcName | None = None
    component: ComponentName = "cmb"
    deproject: tuple[str, ...] = ()
    weights: str | None = None
    instrument: str | None = None
    bands: tuple[str, ...] | None = None
    nside: Nside | None = None
    fields: Literal["T", "Q", "U", "QU", "TQU"] | None = None
    fwhm_arcmin: NonNegativeFloat | None = None
    reference: str | None = None
    reference_unit: str | None = None
    reference_fwhm_arcmin: NonNegativeFloat | None = None
    baselines: tuple[IlcName, ...] = ("nilc",)
    analysis_mask: str | None = None
    measure_transfer: bool = False
    seed: NonNegativeInt = 0
    report: bool = True

    @field_validator("maps", "bands", "baselines", "deproject", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | int) else value

    @field_validator("halves", mode="before")
    @classmethod
    def _two_lists(cls, value: Any) -> Any:
        halves = [[half] if isinstance(half, str) and glob.has_magic(half) else half for half in value or ()]
        if halves and (len(halves) != 2 or not all(isinstance(half, list | tuple) for half in halves)):
            raise ValueError("give two lists of maps or two globs, as in halves=[[a1.fits,b1.fits],[a2.fits,b2.fits]]")
        return halves

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.ckpt and self.method:
            raise ValueError(f"give either ckpt=FILE_OR_RUN or method={'|'.join(METHODS)}")
        if not self.ckpt and not self.instrument and not self.weights:
            raise ValueError("without ckpt= or weights=, predict needs instrument=: a built-in name or a YAML file")
        if self.weights and (self.ckpt or self.measure_transfer):
            raise ValueError("weights= repeats an earlier fit: leave out ckpt= and measure_transfer=")
        if self.measure_transfer and self.component == "foregrounds":
            raise ValueError("measure_transfer= needs a component with one spectrum: leave it out")
        if self.network and not self.ckpt:
            raise ValueError("network= names the class of a checkpoint's network, so it needs ckpt=")
        if not self.reference and (self.reference_unit or self.reference_fwhm_arcmin is not None):
            raise ValueError("reference_unit= and reference_fwhm_arcmin= need reference=")
        if not self.ckpt and not self.weights and self.fields in ("Q", "U"):
            raise ValueError("an ILC cleans Q and U together: use fields=QU")
        if not self.maps and not self.halves:
            raise ValueError("give maps=[a.fits,b.fits], one for each band")
        return self

    def other_paths(self) -> list[str]:
        """The files that the command is to read, besides the bands' maps."""
        return [path for path in (self.ckpt, self.instrument, self.mask, self.analysis_mask, self.reference) if path]
