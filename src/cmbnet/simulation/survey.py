"""Everything that determines an experiment's data."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, model_validator

from cmbnet.instrument.bands import Instrument
from cmbnet.instrument.noise import Noise
from cmbnet.settings import Settings
from cmbnet.sky.settings import Randomization, Sky, Split
from cmbnet.sphere import layout
from cmbnet.sphere.packed import PackedMap

__all__ = ["Counts", "Nside", "Region", "Split", "Survey"]


def _check_nside(nside: int) -> int:
    if not 8 <= nside <= 8192 or nside & (nside - 1):
        raise ValueError("must be a power of two from 8 to 8192")
    return nside


Nside = Annotated[int, AfterValidator(_check_nside)]


class Counts(Settings):
    """The number of skies in each split."""

    train: PositiveInt
    val: PositiveInt
    test: Annotated[int, Field(ge=2)]


class Region(Settings):
    """The part of the sky that is observed: one base face, a footprint, or with neither, all of it."""

    face: Annotated[int, Field(ge=0, le=11)] | None = None
    footprint: PackedMap | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.face is not None and self.footprint is not None:
            raise ValueError("give a face or a footprint, not both")
        return self


class Survey(Settings):
    """An instrument observing simulated skies."""

    instrument: Instrument
    bands: Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """The bands that are used; None for the instrument's default ones."""
    nside: Nside
    fields: Literal["T", "Q", "U", "QU"] = "T"
    """What is to be recovered. Maps hold both Q and U even if only one of them is."""
    sky: Sky = Sky()
    randomization: Randomization = Randomization()
    noise: Noise = Noise()
    region: Region = Region()
    mask: PackedMap | None = None
    """True where the sky is kept. Unlike the region, it doesn't change what is stored."""
    skies: Counts
    seed: NonNegativeInt = 0

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, data: Any) -> Any:
        """Records from before `Sky.components` may hold settings that had no effect, and that are now refused."""
        whole = isinstance(data, dict) and data.keys() == cls.model_fields.keys()
        if not (whole and isinstance(sky := data["sky"], dict) and sky.keys() == {"kind", "presets"}):
            return data
        return data | {
            "bands": data["bands"] or None,
            "sky": sky if sky["kind"] == "pysm" else {"kind": sky["kind"]},
            "randomization": {} if sky["kind"] == "random" else data["randomization"],
        }

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.observed.depths_uk_arcmin(spin=self.spin)
        if not self.sky.has_template and self.randomization != Randomization():
            raise ValueError(
                f"randomization= perturbs a template, and sky={self.sky.kind} has none: "
                "leave it out, or use sky=fixed or sky=pysm"
            )
        return self

    @property
    def observed(self) -> Instrument:
        """The instrument with only the bands that are used."""
        return self.instrument.select(self.bands)

    @property
    def stokes(self) -> str:
        """What the stokes axis of this survey's maps holds."""
        return "T" if self.fields == "T" else "QU"

    @property
    def spin(self) -> int:
        return 0 if self.fields == "T" else 2

    @property
    def lmax(self) -> int:
        return 3 * self.nside - 1

    def layout(self) -> layout.Layout:
        """How the region is flattened."""
        if self.region.footprint is not None:
            return layout.enclosing(self.region.footprint.unpack(), self.nside)
        if self.region.face is not None:
            return layout.one_face(self.nside, self.region.face)
        return layout.full_sky(self.nside)

    def image_shape(self) -> tuple[int, int]:
        """The layout's shape. It is known at once where it can be, so that a job too large is refused at once."""
        if self.region.footprint is not None:
            return self.layout().shape
        return (4 * self.nside, 3 * self.nside) if self.region.face is None else (self.nside, self.nside)

    def kept(self) -> np.ndarray:
        """A boolean RING map of the pixels that are in the region and not masked."""
        footprint = self.layout().footprint
        return footprint if self.mask is None else footprint & self.mask.unpack()
