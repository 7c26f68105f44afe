"""Which Galaxy to simulate, and how it varies between skies."""

from typing import Literal

from cmbnet.settings import Settings


class Sky(Settings):
    """`random` draws a new built-in Galaxy for each sky; `fixed` and `pysm` vary one template."""

    kind: Literal["random", "fixed", "pysm"] = "random"
    presets: tuple[str, ...] = ("d1", "s1", "f1", "a2")


class Randomization(Settings):
    """How a template is perturbed for each sky (Wang et al. 2022, Table 2). The default is their case 1."""

    amplitude: Literal["none", "pixel"] = "none"
    exponent: Literal["none", "sky", "pixel"] = "sky"
