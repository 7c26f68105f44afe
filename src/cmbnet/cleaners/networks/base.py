"""What training and cleaning ask of every kind of network."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from cmbnet.cleaners.protocol import Fitted
from cmbnet.observations import Observations
from cmbnet.simulation.survey import Survey

_STOKES_OF_FIELDS = {"T": slice(0, 1), "Q": slice(0, 1), "U": slice(1, 2), "QU": slice(0, 2)}

type Batch = dict[str, np.ndarray]
"""`images` (batch, channel, stokes, row, column), `cmb` (batch, stokes, ...) and `kept` (batch, 1, ...).

It may also have a `context` (batch, ...), which is then a third argument of `forward`.
"""


class Batches(Protocol):
    """Batches by number. Each depends on its number and the survey alone."""

    def __getitem__(self, number: int, /) -> Batch: ...

    def finish(self, batch: dict[str, Tensor], /) -> dict[str, Tensor]:
        """Do what is left to do once a batch is on the training device."""


class Estimate(NamedTuple):
    """Images of shape (batch, field, row, column), in µK."""

    cmb: Tensor
    sigma: Tensor | None = None
    outside: Tensor | None = None
    """(batch, 1, row, column): where the sky is unlike any in training. Given in evaluation mode only."""
    unit_uk: Tensor | None = None
    """(batch, 1, 1, 1): each example's own unit for the loss, in place of the network's `scale_uk`."""


class Needs(NamedTuple):
    """What sets the disk and memory that training takes."""

    pixels: int
    """In one example."""
    features: int
    """For each of those pixels, in the first layer."""
    cache: float = 0.0
    """The size of the prepared skies that are kept on disk, relative to the simulated ones."""


class Network(nn.Module, ABC):
    """A trainable `body`, with all that lies between it and a survey's maps."""

    body: nn.Module
    scale_uk: Tensor | float
    """The unit in which the body works, and in which its loss is measured."""
    divisible = False
    """Whether parts of a batch can go through it at once, on several threads, to the same effect as the whole."""
    harmonic = False
    """As for a `Cleaner`."""
    any_instrument = False
    """Whether it also cleans other bands, fields and Nsides than the survey's."""
    own_skies = False
    """Whether it simulates skies of other instruments for itself, and so needs no store of the survey's."""

    def __init__(self, survey: Survey) -> None:
        super().__init__()
        self.survey = survey
        self.wanted = _STOKES_OF_FIELDS[survey.fields]
        """The part of the stokes axis that is to be recovered."""

    @abstractmethod
    def forward(self, images: Tensor, kept: Tensor) -> Estimate:
        """The CMB in a `Batch`'s images."""

    @abstractmethod
    def fit(self, observations: Observations) -> Fitted:
        """The CMB in maps of the survey's bands and Nside, within its region."""

    @abstractmethod
    def training_batches(self, data_dir: Path, *, size: int) -> Batches:
        """An endless stream. Skies that `data_dir` lacks are made first."""

    @abstractmethod
    def validation_batches(self, data_dir: Path) -> Batches:
        """One batch for each validation sky, with its fixed noise."""

    @abstractmethod
    def needs(self) -> Needs: ...

    def adapt(self, batches: Any, *, trained: bool) -> None:
        """Fit the scaling of the inputs to `training_batches`. What `trained` weights rely on is left as it is."""

    def before_step(self, progress: float) -> None:
        """Called before each training step, with the fraction of the run's steps that have been taken."""

    def _estimate(self, images: np.ndarray, kept: np.ndarray) -> list[Any]:
        """`forward` on the arrays of one example."""
        device = next(self.parameters()).device
        with torch.inference_mode():
            estimate = self(*(torch.from_numpy(x).to(device) for x in (images[None], kept[None, None])))
        return [None if image is None else image[0].cpu().numpy() for image in estimate[:3]]
