"""Which Galaxy to simulate, and how it varies between skies."""

from typing import Literal

from pydantic import Field, field_validator

from cmbnet.settings import Settings


class Sky(Settings):
    """`random` draws a new built-in Galaxy for each sky; `fixed` and `pysm` vary one template."""

    kind: Literal["random", "fixed", "pysm"] = "random"
    presets: tuple[str, ...] = Field(("d1", "s1", "f1", "a2"), min_length=1)
    """PySM's names for its models. Only `pysm` uses them."""

    @field_validator("presets")
    @classmethod
    def _check_presets(cls, presets: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(presets)) < len(presets):
            raise ValueError("names a preset twice")
        return presets


class Randomization(Settings):
    """How a template is perturbed for each sky (Wang et al. 2022, Table 2). The default is their case 1."""

    amplitude: Literal["none", "pixel"] = "none"
    exponent: Literal["none", "sky", "pixel"] = "sky"
    dust_temperature: Literal["none", "pixel"] = "none"
    """The authors' scripts vary it too; their paper doesn't say so."""
