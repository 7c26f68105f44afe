"""The options of `cmbnet predict`."""

from typing import Any, Literal, Self

from pydantic import NonNegativeFloat, NonNegativeInt, field_validator, model_validator

from cmbnet.ilc import METHODS, IlcName
from cmbnet.settings import Settings
from cmbnet.simulation.survey import Nside


class Options(Settings):
    """See conf/predict.yaml."""

    maps: tuple[str, ...] = ()
    unit: str | tuple[str | None, ...] | None = None
    mask: str | None = None
    halves: tuple[tuple[str, ...], ...] = ()
    pixel_window: bool = True
    ckpt: str | None = None
    method: IlcName | None = None
    instrument: str | None = None
    bands: tuple[str, ...] | None = None
    nside: Nside | None = None
    fields: Literal["T", "Q", "U", "QU"] | None = None
    reference: str | None = None
    reference_unit: str | None = None
    reference_fwhm_arcmin: NonNegativeFloat | None = None
    baselines: tuple[IlcName, ...] = ("nilc",)
    analysis_mask: str | None = None
    seed: NonNegativeInt = 0

    @field_validator("maps", "bands", "baselines", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | int) else value

    @field_validator("halves", mode="before")
    @classmethod
    def _two_lists(cls, value: Any) -> Any:
        if value and (not isinstance(value, list | tuple) or len(value) != 2 or isinstance(value[0], str)):
            raise ValueError("give two lists of maps, as in halves=[[a1.fits,b1.fits],[a2.fits,b2.fits]]")
        return value or ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.ckpt is None) == (self.method is None):
            raise ValueError(f"give either ckpt=FILE_OR_RUN or method={'|'.join(METHODS)}")
        if self.method and not self.instrument:
            raise ValueError(f"method={self.method} needs instrument=: planck, wmap9, cmbs4 or a YAML file")
        if self.method and self.fields in ("Q", "U"):
            raise ValueError("an ILC cleans Q and U together: use fields=QU")
        if not self.maps and not self.halves:
            raise ValueError("give maps=[a.fits,b.fits], one for each band")
        return self

    def paths(self) -> list[str]:
        """Every file that the command is to read."""
        single = (self.ckpt, self.instrument, self.mask, self.analysis_mask, self.reference)
        return [*self.maps, *(path for half in self.halves for path in half), *filter(None, single)]
