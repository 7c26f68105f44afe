"""Streaming examples from the store to the device."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.utilities import _pytree as lightning_pytree
from torch import Tensor
from torch.utils._pytree import treespec_leaf
from torch.utils.data import DataLoader

from cmbnet.cleaners.networks import Network
from cmbnet.cleaners.networks.base import Batches
from cmbnet.cleaners.networks.guided_crops import CropStores
from cmbnet.cleaners.networks.images import Images
from cmbnet.resources import threads
from cmbnet.simulation.skies import prepare_skies
from cmbnet.training.baseline import best_ilc_mse_uk2
from cmbnet.training.interruptions import outlive_signals
from cmbnet.training.settings import Run

# Lightning 2.6 calls `LeafSpec()` for every loader. torch has deprecated it for this.
lightning_pytree.LeafSpec = treespec_leaf  # type: ignore[assignment, misc]


@dataclass
class _Stretch:
    """The next `length` batches of a stream."""

    stream: Iterator[Any]
    length: int

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return islice(self.stream, self.length)


class SkyData(lightning.LightningDataModule):
    """An epoch is the steps between two validations. Each step's data depend on its number and the rank alone,
    so a resumed run sees what an uninterrupted one would.
    """

    trainer: lightning.Trainer

    def __init__(self, run: Run, network: Network, data_dir: Path) -> None:
        super().__init__()
        self.run = run
        self.network = network
        self.data_dir = data_dir
        self.prepared = False
        self._stream: Iterator[Any] | None = None

    def prepare_data(self) -> None:
        """Simulate and prepare the skies that `data_dir` lacks."""
        if not self.prepared:
            if not self.network.own_skies:
                prepare_skies(self.run.survey, self.data_dir)
            self._open()
            self.prepared = True

    def setup(self, stage: str) -> None:
        self.training, self.validation, self.best_ilc_mse_uk2 = self._open()

    def teardown(self, stage: str) -> None:
        self._stream = None  # which ends its loader processes

    def on_exception(self, exception: BaseException) -> None:
        self.teardown("fit")

    def train_dataloader(self) -> _Stretch:
        """One loader serves all epochs, since starting its processes takes seconds."""
        step, rank, ranks = self.trainer.global_step, self.trainer.global_rank, self.trainer.world_size
        if self._stream is None:
            workers = self.run.trainer.workers
            if workers is None:
                workers = max(min(threads() // self.run.trainer.devices - 1, 8), 0) if self._on_cuda else 0
            numbers = range(step * ranks + rank, self.run.model.steps * ranks, ranks)
            self._stream = self._load(self.training, numbers, workers)
        return _Stretch(self._stream, len(self.run.epochs_after(step)[0]))

    def val_dataloader(self) -> _Stretch:
        """Ranks must run equally many batches, so the last ones wrap round; the module counts each sky once."""
        rank, ranks, skies = self.trainer.global_rank, self.trainer.world_size, self.run.survey.skies.val
        numbers = [(first + rank) % skies for first in range(0, skies, ranks)]
        return _Stretch(self._load(self.validation, numbers, 0), len(numbers))

    def transfer_batch_to_device(self, batch: dict[str, Tensor], device: torch.device, dataloader_idx: int) -> Any:
        # Reading the seed back from a GPU would wait for all its work.
        moved = {
            name: x if name == "noise_seed" else x.to(device, non_blocking=self._on_cuda) for name, x in batch.items()
        }
        return (self.training if self.trainer.training else self.validation).finish(moved)

    def _open(self) -> tuple[Batches, Batches, float]:
        training = self.network.training_batches(self.data_dir, size=self.run.model.batch // self.run.trainer.ranks)
        validation = self.network.validation_batches(self.data_dir)
        if isinstance(validation, CropStores):  # it holds crops, not whole skies, and has their ILC
            return training, validation, validation.ilc_mse_uk2()
        return training, validation, best_ilc_mse_uk2(self.run.survey, self.data_dir)

    @property
    def _on_cuda(self) -> bool:
        return self.trainer.strategy.root_device.type == "cuda"

    def _load(self, batches: Any, numbers: Sequence[int], workers: int) -> Iterator[Any]:
        if workers and isinstance(batches, Images):
            yield from batches.stream(numbers, threads=workers, device=self.trainer.strategy.root_device)
            return
        yield from DataLoader(
            batches,
            batch_size=None,
            sampler=numbers,
            num_workers=workers,
            prefetch_factor=1 if workers else None,
            pin_memory=self._on_cuda,
            worker_init_fn=outlive_signals,
        )
