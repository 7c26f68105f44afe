"""How to train, and on what hardware."""

from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from cmbnet.nets.settings import NetworkSettings
from cmbnet.settings import Settings
from cmbnet.simulation.survey import Survey


class Recipe(Settings):
    """A network with its optimiser, schedule and loss."""

    name: str
    network: NetworkSettings
    loss: Literal["l1", "huber"]
    optimizer: Literal["adam", "muon"]
    """With `muon`, the hybrid's convolutions use Muon and all other parameters use Adam."""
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
        if self.optimizer == "muon" and self.network.kind != "hybrid":
            raise ValueError("only the hybrid can use optimizer=muon")
        return self

    @property
    def updates_per_step(self) -> int:
        """How many times an optimiser steps for each batch, which is what Lightning counts."""
        return self.repeats * (2 if self.optimizer == "muon" else 1)

    def lr_at(self, step: int) -> float:
        """The learning rate of a step, counted from 0."""
        done = step / max(self.steps - 1, 1)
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
    validations: PositiveInt = 5
    """How many times a run validates and saves checkpoints."""

    @property
    def ranks(self) -> int:
        return self.devices * self.nodes


class Run(Settings):
    """Everything that a training run needs. `labels` are recorded for reports, and change nothing."""

    survey: Survey
    model: Recipe
    trainer: Hardware = Hardware()
    labels: dict[str, str] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.model.batch % self.trainer.ranks:
            raise ValueError(f"model.batch={self.model.batch} can't be shared equally by {self.trainer.ranks} devices")
        return self

    def validation_steps(self) -> list[int]:
        """The steps after which the run validates and saves checkpoints. The last is the run's end."""
        count = min(self.trainer.validations, self.model.steps)
        return [self.model.steps * (i + 1) // count for i in range(count)]

    def first_difference(self, other: Self) -> str | None:
        """The key of a setting that makes `other` a different run. The machine that it carries on with may change."""
        ignored: Any = {"labels": True, "trainer": {"accelerator", "workers", "compile"}}
        return _first_difference(*(run.model_dump(mode="json", exclude=ignored) for run in (self, other)))


def _first_difference(first: dict[str, Any], second: dict[str, Any]) -> str | None:
    for key, value in first.items():
        if value != (other := second.get(key)):
            if isinstance(value, dict) and isinstance(other, dict):
                return f"{key}.{_first_difference(value, other)}"
            return key
    return None
