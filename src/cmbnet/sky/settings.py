"""Which sky to simulate or read, and how it varies between skies."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, Literal, Self

from pydantic import Field, JsonValue, NonNegativeFloat, PrivateAttr, field_validator, model_validator

from cmbnet.errors import CmbnetError
from cmbnet.settings import Settings
from cmbnet.sky.identity import identify, importable, name_of

Split = Literal["train", "val", "test"]

_OPTIONS_OF_KIND = {
    "random": ("instrument_errors",),
    "pysm": ("presets",),
    "folder": ("folder", "pattern", "unit", "input_frame", "truth_unit", "truth_fwhm_arcmin", "noisy", "listing"),
}


class AddedComponent(Settings):
    """A user's foreground. Its record is plain data, and only one made by `of` has the code that simulates it."""

    name: str
    arguments: dict[str, JsonValue] = Field(default_factory=dict)
    """For the reader of a record. They are never used to build anything."""
    digest: str
    """Of the object's state and code."""
    _draw: Callable[..., Any] | None = PrivateAttr(None)

    @classmethod
    def of(cls, draw: Any, *, arguments: Mapping[str, Any] | None = None) -> Self:
        """Record `draw(nside, stokes, rng)`, and keep a copy of it that later changes to the original don't reach."""
        if isinstance(draw, type) or not callable(draw):
            raise CmbnetError(
                f"sky.components: {name_of(draw)} is no foreground: "
                "give an object or function that takes (nside, stokes, rng) and returns a Component"
            )
        if arguments is None:
            state = getattr(draw, "__dict__", {})
            arguments = {key: value for key, value in state.items() if type(value) in (bool, int, float, str)}
        record = cls.parse({"name": name_of(draw), "arguments": arguments, "digest": identify(draw)})
        record._draw = copy.deepcopy(draw)
        return record

    @property
    def draw(self) -> Callable[..., Any] | None:
        return self._draw

    def __getstate__(self) -> dict[Any, Any]:
        """Loader processes only read stores, so code that they couldn't import, such as a notebook's, stays behind."""
        state = super().__getstate__()
        return state if importable(self._draw) else state | {"__pydantic_private__": {"_draw": None}}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AddedComponent) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)


class ListedSky(Settings):
    """One of the skies in a user's folder."""

    name: str
    truth: str
    """A digest of part of its truth.fits, by which the same CMB is known under another name or in another folder."""
    files: str
    """A digest of its files' names, sizes and times."""


class Sky(Settings):
    """`random` draws a new built-in Galaxy for each sky, `fixed` and `pysm` vary one template, and `folder` reads."""

    kind: Literal["random", "fixed", "pysm", "folder"] = "random"
    components: tuple[AddedComponent, ...] = ()
    """Foregrounds to add, given as objects or functions that take (nside, stokes, rng)."""
    instrument_errors: bool = True
    """Whether each random sky is observed with errors in the bands' gains, frequencies and beams."""
    presets: tuple[str, ...] = Field(("d1", "s1", "f1", "a2"), min_length=1)
    """PySM's names for its models."""
    folder: str | None = None
    """It holds a folder for each sky, with a FITS file for each band and truth.fits."""
    pattern: str = "*.fits*"
    """Which of a sky's files may be bands."""
    unit: str | tuple[str | None, ...] | None = None
    input_frame: str | None = None
    truth_unit: str | None = None
    truth_fwhm_arcmin: NonNegativeFloat | None = None
    noisy: bool | None = None
    """Whether the bands' files hold their noise already. This and the truth's beam are measured if they are None."""
    listing: dict[Split, tuple[ListedSky, ...]] = Field(default_factory=dict, repr=False)
    """Which of the folder's skies each split has. `cmbnet.simulation.building.with_folder` fills it in."""

    @field_validator("components", mode="before")
    @classmethod
    def _record_components(cls, given: Any) -> Any:
        # A mapping is only ever a record. It may come from a checkpoint, so a `_target_` in it must not be built.
        if not isinstance(given, list | tuple):
            return given
        if any(isinstance(one, Mapping) and "_target_" in one for one in given):
            raise ValueError("only cmbnet.simulation.building.load_sky builds a _target_: give the object itself")
        return [one if isinstance(one, Mapping | AddedComponent) else AddedComponent.of(one) for one in given]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(self.presets)) < len(self.presets):
            raise ValueError("sky.presets names a preset twice")
        if self.kind == "folder" and not self.folder:
            raise ValueError("sky=folder needs sky.folder=DIR")
        for kind, options in _OPTIONS_OF_KIND.items():
            for option in options if kind != self.kind else ():
                if getattr(self, option) != Sky.model_fields[option].get_default(call_default_factory=True):
                    raise ValueError(f"sky.{option} has no effect on sky={self.kind}: leave it out, or use sky={kind}")
        return self

    @property
    def has_template(self) -> bool:
        """Whether there is one Galaxy for `Randomization` to perturb."""
        return self.kind in ("fixed", "pysm")

    @property
    def has_errors(self) -> bool:
        """Whether the instrument that observes it differs from its description."""
        return self.kind == "random" and self.instrument_errors

    @property
    def label(self) -> str:
        """A few words for reports."""
        detail = {"pysm": f" ({' '.join(self.presets)})", "folder": f" ({self.folder})"}.get(self.kind, "")
        return " + ".join([self.kind + detail, *(component.name for component in self.components)])


class Randomization(Settings):
    """How a template is perturbed for each sky (Wang et al. 2022, Table 2). The default is their case 1."""

    amplitude: Literal["none", "pixel"] = "none"
    exponent: Literal["none", "sky", "pixel"] = "sky"
    dust_temperature: Literal["none", "pixel"] = "none"
    """The authors' scripts vary it too; their paper doesn't say so."""
