"""How to train, and on what hardware."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from cmbnet.nets.settings import NetworkSettings
from cmbnet.settings import CONF, Settings
from cmbnet.simulation.survey import Survey

type Target = dict[str, Any]
"""`_target_`, the dotted name of a class, with that class's arguments."""

_AbsolutePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
_MOST_UPDATES = 10**8  # a month at 40 a second


def _target_or(*names: str | None) -> BeforeValidator:
    def check(value: Any) -> Any:
        if not (isinstance(value.get("_target_"), str) if isinstance(value, Mapping) else value in names):
            choices = ", ".join(name or "null" for name in names)
            raise ValueError(f"choose {choices}, or a class by its _target_")
        return value

    return BeforeValidator(check)


def _named_targets(group: Mapping[str, Any] | None) -> dict[str, Any]:
    """A group of loggers or callbacks, by name. A `_target_` directly in the group is one more, with no name."""
    entries = {name: entry for name, entry in (group or {}).items() if entry is not None}
    named = {name: entry for name, entry in entries.items() if isinstance(entry, Mapping) and "_target_" in entry}
    rest = {key: value for key, value in entries.items() if key not in named}
    if rest and "_target_" not in rest:
        raise ValueError(f"{next(iter(rest))} has no _target_, and is none of those in use: {list(named)}")
    return named | {"": rest} if rest else named


type Targets = Annotated[dict[str, Target], BeforeValidator(_named_targets)]


class Recipe(Settings):
    """A network with its optimiser, schedule and loss."""

    name: str
    network: NetworkSettings
    loss: Annotated[Literal["l1", "mse", "huber"] | Target, _target_or("l1", "mse", "huber")]
    optimizer: Annotated[Literal["adam", "adamw", "muon"] | Target, _target_or("adam", "adamw", "muon")]
    """With `muon`, the hybrid's convolutions use Muon and all other parameters use Adam."""
    scheduler: Annotated[Target | None, _target_or(None)] = None
    """It takes the place of `final_lr`, `decay` and `warmup`."""
    lr: PositiveFloat
    final_lr: PositiveFloat
    decay: Literal["exponential", "linear"]
    warmup: float = Field(0.0, ge=0, lt=1)
    """The fraction of the steps over which the learning rate rises to `lr`."""
    clip: NonNegativeFloat = 0.0
    """The largest norm of a gradient; 0 for no limit."""
    steps: PositiveInt
    """Batches, each of which gets `repeats` optimiser steps."""
    repeats: PositiveInt = 1
    batch: PositiveInt
    """Examples in a step, over all devices together."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.optimizer == "muon" and not self.network.suits_muon:
            raise ValueError("only the hybrids can use optimizer=muon")
        if (updates := self.steps * self.repeats) >= _MOST_UPDATES:
            raise ValueError(f"{updates:,} optimiser steps would take months or more: lower model.steps")
        return self

    def lr_at(self, step: int) -> float:
        """The learning rate of a step, counted from 0, if there is no `scheduler`."""
        done = min(step / max(self.steps - 1, 1), 1.0)
        rise = min(1.0, (step + 1) / (self.warmup * self.steps + 1))
        if self.decay == "exponential":
            return rise * self.lr * (self.final_lr / self.lr) ** done
        return rise * (self.lr + (self.final_lr - self.lr) * done)


class Hardware(Settings):
    """Where training runs, and how a batch is divided."""

    accelerator: Literal["auto", "cpu", "gpu"] = "auto"
    devices: PositiveInt = 1
    nodes: PositiveInt = 1
    micro_batch: PositiveInt | None = None
    """The most examples that go through the network at once; gradients are accumulated over the rest."""
    workers: NonNegativeInt | None = None
    """Loader processes for each device; None for none on a CPU and a share of the cores on a GPU."""
    compile: bool = False
    find_unused_parameters: bool = False
    """Several devices need this if some of a network's parameters don't affect its output."""
    validations: PositiveInt = 5
    """How many times a run validates and saves checkpoints."""

    @property
    def ranks(self) -> int:
        return self.devices * self.nodes


def _default_logger() -> dict[str, Target]:
    return dict(yaml.safe_load((CONF / "logger" / "tensorboard.yaml").read_bytes()))


class Run(Settings):
    """Everything that a training run needs. `labels` are recorded for reports, and change nothing."""

    survey: Survey
    model: Recipe
    trainer: Hardware = Hardware()
    init: Literal["builtin"] | _AbsolutePath | None = Field(None, union_mode="left_to_right")
    """A checkpoint or run folder whose weights training starts from, or the shipped network."""
    labels: dict[str, str] = Field(default_factory=dict)
    # These two aren't recorded: a logger's arguments may hold a key, and checkpoints get shared.
    logger: Targets = Field(default_factory=_default_logger, exclude=True)
    callbacks: Targets = Field(default_factory=dict, exclude=True)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.model.batch % self.trainer.ranks:
            raise ValueError(f"model.batch={self.model.batch} can't be shared equally by {self.trainer.ranks} devices")
        return self

    def validation_steps(self) -> list[int]:
        """The steps after which the run validates and saves checkpoints. The last is the run's end."""
        count = min(self.trainer.validations, self.model.steps)
        return [self.model.steps * (i + 1) // count for i in range(count)]

    def epochs_after(self, step: int) -> list[range]:
        """The steps that are left once `step` have been taken, divided at the validations."""
        stops = [stop for stop in self.validation_steps() if stop > step]
        return [range(start, stop) for start, stop in zip([step, *stops], stops, strict=False)]

    def first_difference(self, later: Self) -> str | None:
        """The key of a setting that keeps `later` from carrying this run on. It may be longer, on another machine."""
        ignored: Any = {
            "labels": True,
            "survey": {"instrument": {"name"}},
            "model": {"steps"} if later.model.steps > self.model.steps else set(),
            "trainer": {"accelerator", "workers", "compile", "find_unused_parameters", "validations"},
        }
        return first_difference(*(run.model_dump(mode="json", exclude=ignored) for run in (self, later)))


def first_difference(first: dict[str, Any], second: dict[str, Any]) -> str | None:
    """The dotted key of the first value in which two plain settings differ."""
    for key in first | second:
        if (value := first.get(key)) != (other := second.get(key)):
            if isinstance(value, dict) and isinstance(other, dict):
                return f"{key}.{first_difference(value, other)}"
            return key
    return None
