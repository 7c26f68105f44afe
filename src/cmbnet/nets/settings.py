"""Which network to build."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from cmbnet.ilc.settings import NeedletSettings
from cmbnet.settings import Settings


class UNetSettings(Settings):
    """The U-Net of Wang et al. 2022, which maps whole images of the bands to the CMB divided by `t_scale`."""

    kind: Literal["unet"] = "unet"
    channels: tuple[PositiveInt, ...] = Field(min_length=1)
    encoder_kernels: tuple[Annotated[int, Field(ge=2)], ...]
    decoder_kernels: tuple[Annotated[int, Field(ge=2)], ...]
    t_scale: PositiveFloat = 5.0
    mixed_precision: bool = True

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


class HybridSettings(Settings):
    """A needlet ILC that a small U-Net corrects, trained on square crops."""

    kind: Literal["hybrid"] = "hybrid"
    channels: tuple[PositiveInt, ...] = Field((32, 48, 64), min_length=1, max_length=5)
    ilc: FirstStep = FirstStep()
    crop: int = Field(64, ge=8)
    mixed_precision: bool = True


NetworkSettings = Annotated[UNetSettings | HybridSettings, Field(discriminator="kind")]
