"""How to train, and on what hardware."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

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
