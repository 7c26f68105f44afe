"""What a run shows and saves as it goes."""

import math
import time
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO
from tqdm import tqdm

from cmbnet.cleaners.checkpoint import read_checkpoint, write_checkpoint
from cmbnet.errors import CmbnetError
from cmbnet.training.pictures import validation_figures

_LOG_POINTS = 200


class VerifiedCheckpointIO(TorchCheckpointIO):
    """Makes Lightning write atomically, and read through cmbnet's checks."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(Path(path), checkpoint)

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        if Path(path).name == "last.ckpt":
            return read_checkpoint(Path(path))
        return super().load_checkpoint(path, weights_only=True)  # the bare weights that spawned ranks hand back


def _require_finite(loss: float, step: int) -> None:
    if not math.isfinite(loss):
        raise CmbnetError(f"training diverged by step {step}; earlier checkpoints are intact: lower model.lr")


class Checkpoints(lightning.Callback):
    """After each validation, saves `best.ckpt` if the MSE is the lowest so far, and then `last.ckpt`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.best = math.inf

    def on_train_epoch_end(self, trainer: lightning.Trainer, module: Any) -> None:
        if module.scores["val/mse_uk2"] < self.best:
            self.best = module.scores["val/mse_uk2"]
            trainer.save_checkpoint(self.folder / "best.ckpt", weights_only=True)
        trainer.save_checkpoint(self.folder / "last.ckpt", weights_only=False)

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict["best"]


class Progress(lightning.Callback):
    """One progress bar for the whole run, and TensorBoard's curves and pictures."""

    def on_train_start(self, trainer: Any, module: Any) -> None:
        run = module.run
        self.bar = tqdm(
            total=run.model.steps,
            initial=module.step,
            desc="Training",
            mininterval=1,
            disable=not trainer.is_global_zero,
        )
        self.losses: list[torch.Tensor] = []
        self.shown: dict[str, str] = {}
        self.settings = {
            **run.labels,
            **run.model.model_dump(include={"lr", "steps", "batch"}),
            **run.survey.model_dump(include={"nside", "fields", "seed"}),
            "model": run.model.name,
            "sky": run.survey.sky.kind,
            "bands": " ".join(run.survey.observed.names),
            "noise_level": run.survey.noise.level,
        }

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        self.losses.clear()
        self.since = time.perf_counter()

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        recipe = module.run.model
        self.bar.update()
        self.losses.append(outputs["loss"])
        # Reading a loss waits for the GPU, so it isn't done at every step.
        if module.step % max(recipe.steps // _LOG_POINTS, 1):
            return
        loss = float(trainer.strategy.reduce(torch.stack(self.losses).mean()))
        _require_finite(loss, module.step)
        rate = len(self.losses) * recipe.batch / (time.perf_counter() - self.since)
        scalars = {"train/loss": loss, "train/lr": recipe.lr_at(module.step - 1), "train/examples_per_s": rate}
        trainer.logger.log_metrics(scalars, module.step)
        self._show(loss=f"{loss:.3g}")
        self.on_train_epoch_start(trainer, module)

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        _require_finite(module.scores["val/loss"], module.step)
        trainer.logger.log_hyperparams(self.settings, module.scores, module.step)
        self._show(val_mse_uk2=f"{module.scores['val/mse_uk2']:.4g}")
        if trainer.is_global_zero:
            for name, figure in validation_figures(module.run.survey, *(x.numpy() for x in module.example)).items():
                trainer.logger.experiment.add_figure(f"val/{name}", figure, module.step)

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self.bar.close()

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        if hasattr(self, "bar"):
            self.bar.close()

    def _show(self, **figures: str) -> None:
        self.shown |= figures
        self.bar.set_postfix(self.shown, refresh=False)
