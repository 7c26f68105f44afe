"""Saving `best.ckpt` and `last.ckpt`, and carrying on from the latter."""

import math
from bisect import bisect_right
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO

from cmbnet.cleaners.checkpoint import read_checkpoint, write_checkpoint
from cmbnet.training.settings import Run


class VerifiedCheckpointIO(TorchCheckpointIO):
    """Makes Lightning write atomically, and read through cmbnet's checks."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(Path(path), checkpoint)

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        if Path(path).name == "last.ckpt":
            return read_checkpoint(Path(path))
        return super().load_checkpoint(path, weights_only=True)  # the bare weights that spawned ranks hand back


class _OneFile(ModelCheckpoint):
    """A `ModelCheckpoint` that keeps one file, and no path in its state, so that a run's folder can be moved."""

    def __init__(self, path: Path, **options: Any) -> None:
        super().__init__(path.parent, path.stem, enable_version_counter=False, **options)
        self.path = str(path)

    def setup(self, trainer: lightning.Trainer, pl_module: lightning.LightningModule, stage: str) -> None:
        """There is no folder to choose, and `folder.claim` has checked that what it holds is this run's."""

    def state_dict(self) -> dict[str, Any]:
        return {}


class LastCheckpoint(_OneFile):
    """All that is needed to carry on, after each validation."""


class BestCheckpoint(_OneFile):
    """The weights with the lowest mean absolute error in validation.

    The MSE lets a few bright pixels pick half-trained weights, and the hybrid's loss moves with the errors it states.
    """

    state_key = "Checkpoints"

    def __init__(self, path: Path) -> None:
        super().__init__(path, monitor="val/mae_uk", save_weights_only=True)

    def state_dict(self) -> dict[str, Any]:
        return {"mae": math.inf if self.best_model_score is None else float(self.best_model_score)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # The next validation makes another if the file was moved away, or was chosen by its MSE, as in format 2.
        if Path(self.path).exists() and "mae" in state_dict:
            self.best_model_score = self.kth_value = torch.tensor(state_dict["mae"])
            self.best_model_path = self.kth_best_model_path = self.path
            self.best_k_models = {self.path: self.kth_value}


def restore_position(trainer: lightning.Trainer, checkpoint: dict[str, Any], run: Run) -> None:
    """Set Lightning's counters from the checkpoint's step alone.

    Its own record of them assumes epochs of one length, and repeats or skips batches when it was made within one.
    Ours differ after an interruption and in an extended run, and format 2 counted every optimiser's steps.
    """
    del checkpoint["loops"]
    step, loop = checkpoint["cmbnet"]["step"], trainer.fit_loop
    loop.epoch_progress.increment_by(bisect_right(run.validation_steps(), step))
    loop.epoch_loop.batch_progress.increment_by(step)
    loop.epoch_loop.manual_optimization.optim_step_progress.total.increment_by(step)
    loop.epoch_loop.on_load_checkpoint({"_batches_that_stepped": step})
