"""Streaming examples from the store to the device."""

from pathlib import Path
from typing import Any

import lightning
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from cmbnet.cleaners.networks import Network
from cmbnet.resources import threads
from cmbnet.training.settings import Run


class SkyData(lightning.LightningDataModule):
    """An epoch is the steps between two validations. Each step's data depend on its number and the rank alone,
    so a resumed run sees what an uninterrupted one would.

    Creating this fills the store, which therefore happens once, before any rank is started.
    """

    def __init__(self, run: Run, network: Network, data_dir: Path) -> None:
        super().__init__()
        self.run = run
        batch = run.model.batch // run.trainer.ranks
        self.training = network.training_batches(data_dir, size=batch)
        self.validation = network.validation_batches(data_dir)

    def train_dataloader(self) -> DataLoader:
        assert self.trainer is not None
        rank, ranks = self.trainer.global_rank, self.trainer.world_size
        first = self.trainer.global_step // self.run.model.updates_per_step
        stop = next((step for step in self.run.validation_steps() if step > first), first + 1)
        workers = self.run.trainer.workers
        if workers is None:
            workers = min(threads() // self.run.trainer.devices - 1, 8) if self._on_gpu else 0
        return self._loader(self.training, range(first * ranks + rank, stop * ranks, ranks), max(workers, 0))

    def val_dataloader(self) -> DataLoader:
        """Ranks must run equally many batches, so the last ones wrap round; the module counts each sky once."""
        assert self.trainer is not None
        rank, ranks, skies = self.trainer.global_rank, self.trainer.world_size, self.run.survey.skies.val
        return self._loader(self.validation, [(first + rank) % skies for first in range(0, skies, ranks)], 0)

    def transfer_batch_to_device(self, batch: dict[str, Tensor], device: torch.device, dataloader_idx: int) -> Any:
        return self.training.finish({name: x.to(device, non_blocking=True) for name, x in batch.items()})

    @property
    def _on_gpu(self) -> bool:
        return self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"

    def _loader(self, examples: Any, draws: range | list[int], workers: int) -> DataLoader:
        return DataLoader(
            examples,
            batch_size=None,
            sampler=draws,
            num_workers=workers,
            prefetch_factor=1 if workers else None,
            pin_memory=self._on_gpu,
        )
