"""Which network to build."""

import json
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from cmbnet.errors import CmbnetError
from cmbnet.ilc.settings import NeedletSettings
from cmbnet.settings import Settings


class _Network(Settings):
    suits_muon: ClassVar[bool] = False
    """Whether its convolutions hold their weights as matrices."""
    any_instrument: ClassVar[bool] = False
    """Whether its weights also serve other bands, fields and Nsides than they were trained for."""

    def for_cleaning(self) -> Self:
        """The settings with which trained weights are used."""
        return self

    def with_source(self, source: Any) -> tuple[Self, Any]:
        """The settings to record, and the class to train, when a user has passed the class `source` or None."""
        if source is not None:
            raise CmbnetError("network= is the class of a custom model: choose model=custom too")
        return self, None


class _BuiltIn(_Network):
    mixed_precision: bool = True

    def for_cleaning(self) -> Self:
        """In bfloat16, a last-bit change to the maps, as from another unit, would move pixels by up to 1 µK."""
        return self.replace(mixed_precision=False)


class UNetSettings(_BuiltIn):
    """The U-Net of Wang et al. 2022. As published, it maps whole images of the bands to the CMB over `t_scale`."""

    kind: Literal["unet"] = "unet"
    channels: tuple[PositiveInt, ...] = Field(min_length=1)
    encoder_kernels: tuple[Annotated[int, Field(ge=2)], ...]
    decoder_kernels: tuple[Annotated[int, Field(ge=2)], ...]
    t_scale: PositiveFloat = 5.0
    linear_path: bool = False
    """Train on crops instead, to predict what a linear estimate leaves. The next two settings are for this alone."""
    crop: int = Field(64, ge=8)
    freeze_norm_at: float = Field(0.3, gt=0, le=1)
    """The fraction of the steps after which BatchNorm keeps to its running statistics."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not len(self.channels) == len(self.encoder_kernels) == len(self.decoder_kernels):
            raise ValueError("channels, encoder_kernels and decoder_kernels need one entry for each level")
        return self


class FirstStep(NeedletSettings):
    """The hybrid's needlet ILC."""

    lean: bool = True
    """Merge the top two needlets, and correct aliasing in the result instead of in each band.

    This saves a third of the time. It applies only where it costs little: to well-sampled beams of similar widths.
    """
    fallback: bool = True
    """Fade to the uncorrected ILC where the sky is outside what training covered."""


class HybridSettings(_BuiltIn):
    """A needlet ILC that a small U-Net corrects, trained on square crops."""

    suits_muon: ClassVar[bool] = True

    kind: Literal["hybrid"] = "hybrid"
    channels: tuple[PositiveInt, ...] = Field((32, 48, 64), min_length=1, max_length=5)
    ilc: FirstStep = FirstStep()
    crop: int = Field(64, ge=8)


FINE_GUIDES, COARSE_GUIDES = 4, 4
"""The CMB-free maps that the network for any instrument sees at its own resolution, and at half of it."""


class AnyInstrumentSettings(_BuiltIn):
    """A hybrid whose inputs mean the same for every instrument, so that one set of weights serves them all."""

    suits_muon: ClassVar[bool] = True
    any_instrument: ClassVar[bool] = True

    kind: Literal["any_instrument"] = "any_instrument"
    channels: tuple[PositiveInt, ...] = Field((24, 48, 96), min_length=1, max_length=4)
    fade_at: PositiveFloat | None = 2.0
    """The stated error, over its median, at which half of the correction is applied. None applies all of it."""
    random_instruments: bool = False
    """Whether each sky has an instrument, a field, a cut and an Nside of its own, up to the survey's."""


class CustomSettings(_Network):
    """A user's `nn.Module`. Every other key is an argument for it, beside `in_channels` and `out_channels`."""

    model_config = ConfigDict(extra="allow", serialize_by_alias=True, validate_by_name=True)

    kind: Literal["custom"] = "custom"
    target: str | None = Field(None, alias="_target_")
    """The dotted name of the class. In a checkpoint it is only a reminder: it is never imported from there."""
    whiten_bands: bool = True
    """Mix the bands so that they are uncorrelated. Otherwise they are only divided by the CMB's rms."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if '"_target_":' in json.dumps(self.arguments, default=repr):
            raise ValueError(
                "checkpoints hold these arguments, so none can be a _target_: build that part in the class"
            )
        return self

    @property
    def arguments(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude=set(CustomSettings.model_fields))

    def with_source(self, source: Any) -> tuple[Self, Any]:
        if (source := source or self.target) is None:
            raise CmbnetError("model=custom needs your class, as in model.network._target_=my_module.Net")
        named = source.func if isinstance(source, partial) else source
        if not isinstance(named, str):
            if not hasattr(named, "__qualname__"):
                raise CmbnetError("network= takes a class or a function that builds the network, not an instance")
            named = f"{named.__module__}.{named.__qualname__}"
        return self.replace(target=named), source


NetworkSettings = Annotated[
    UNetSettings | HybridSettings | AnyInstrumentSettings | CustomSettings, Field(discriminator="kind")
]
