"""The LightningModule of every network."""

import math
import time
from contextlib import AbstractContextManager, nullcontext
from importlib.metadata import version
from typing import Any

import lightning
import numpy as np
import torch
from lightning.pytorch.strategies import ParallelStrategy
from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau

from cmbnet.cleaners.checkpoint import FORMAT_VERSION
from cmbnet.cleaners.networks import Network
from cmbnet.errors import CmbnetError
from cmbnet.resources import describe_cpu
from cmbnet.rng import generator
from cmbnet.training.checkpoints import restore_position
from cmbnet.training.losses import Loss
from cmbnet.training.optimizers import build_optimizers, build_scheduler, reschedule
from cmbnet.training.settings import Run
from cmbnet.training.shares import Shares


class Separator(lightning.LightningModule):
    """Optimises by hand, because the paper takes several optimiser steps on each batch.

    `global_step` counts batches all the same, and so do callbacks and schedulers.
    """

    example: tuple[np.ndarray, np.ndarray]
    """The first validation sky's true CMB and residual."""

    def __init__(self, network: Network, run: Run, *, trained: bool = False) -> None:
        """`trained` says that the weights come from a checkpoint."""
        super().__init__()
        self.automatic_optimization = False
        self.network = network
        self.loss = Loss(run.model.loss)
        self.run = run
        self.trained = trained
        self._other_schedule: dict[str, Any] | None = None
        self._shares: Shares | None = None

    def summary(self) -> dict[str, Any]:
        """The settings by which loggers tell runs apart."""
        run = self.run
        return {
            **run.labels,
            **run.model.model_dump(include={"lr", "steps", "batch"}),
            **run.survey.model_dump(include={"nside", "fields", "seed"}),
            "model": run.model.name,
            "sky": run.survey.sky.kind,
            "bands": " ".join(run.survey.observed.names),
            "noise_level": run.survey.noise.level,
        }

    def setup(self, stage: str) -> None:
        self.network.adapt(self._data.training, trained=self.trained)

    def configure_model(self) -> None:
        if self.run.trainer.compile:
            self.network.compile()

    def configure_optimizers(self) -> tuple[list[Any], list[Any]]:
        optimizers = build_optimizers(self.run.model, self)
        schedulers = [build_scheduler(self.run.model, optimizer) for optimizer in optimizers]
        if self._other_schedule:
            reschedule(self._other_schedule, schedulers)
            self._other_schedule = None
        return optimizers, [{"scheduler": scheduler, "interval": "step"} for scheduler in schedulers]

    def on_train_start(self) -> None:
        for logger in self.loggers:
            logger.log_hyperparams(self.summary())
        hardware = self.run.trainer
        examples = min(self.run.model.batch, hardware.micro_batch or self.run.model.batch)
        # A user's loss may relate a batch's examples to each other, or draw random numbers.
        divisible = self.network.divisible and self.loss.own is None and not hardware.compile and hardware.ranks == 1
        if divisible and self.device.type == "cpu" and min(examples, torch.get_num_threads()) > 1:
            self._shares = Shares(examples)

    def release_threads(self) -> None:
        """To be called when training has ended, however it did."""
        if self._shares:
            self._shares.close()
            self._shares = None

    def on_train_epoch_start(self) -> None:
        self._recent_losses: list[Tensor] = []
        self._since = time.perf_counter()

    def training_step(self, batch: dict[str, Tensor], batch_idx: int) -> Tensor:
        recipe, step = self.run.model, self.global_step
        self._seed(step)
        self.network.before_step(step / recipe.steps)
        self.log("train/lr", self.trainer.optimizers[0].param_groups[0]["lr"])
        for repeat in range(recipe.repeats):
            loss = self._backward(batch)
            if recipe.clip:
                torch.nn.utils.clip_grad_norm_(self.parameters(), recipe.clip)
            # Lightning counts every step of the optimisers that it has wrapped, so a batch takes only one such step.
            optimizers: Any = self.optimizers(use_pl_optimizer=repeat == 0)
            first = optimizers[0] if isinstance(optimizers, list) else optimizers
            for optimizer in (first, *self.trainer.optimizers[1:]):
                optimizer.step()
            self.zero_grad()
        for scheduler in self._schedulers(on_plateau=False):
            scheduler.step()
        self._log_progress(loss)
        return loss

    def on_validation_start(self) -> None:
        self._sums = np.zeros(4)

    def validation_step(self, batch: dict[str, Tensor], batch_idx: int) -> None:
        sky = batch_idx * self.trainer.world_size + self.global_rank
        if sky >= self.run.survey.skies.val:
            return
        singles = [{name: x[i : i + 1] for name, x in batch.items()} for i in range(len(batch["kept"]))]
        tiles = self._shares.map(self._score, singles) if self._shares else [self._score(each) for each in singles]
        residual = torch.cat([residual for _, residual in tiles]).cpu().numpy()
        loss = sum(float(loss) for loss, _ in tiles)
        errors = np.abs(residual, dtype=float)
        self._sums += [loss, errors.sum(), np.square(errors).sum(), int(self._pixels(batch))]
        if sky == 0:
            self.example = (batch["cmb"][:, self.network.wanted] * batch["kept"]).cpu().numpy(), residual

    def on_validation_epoch_end(self) -> None:
        own = torch.tensor(self._sums, dtype=torch.float32, device=self.device)  # Apple's GPUs have no float64
        sums: Any = self.trainer.strategy.reduce(own, reduce_op="sum")
        loss, mae, mse = (sums[:3] / sums[3]).tolist()
        self._require_finite(loss)
        self.log("val/mse_uk2", mse, prog_bar=True, sync_dist=True)
        others = {"val/loss": loss, "val/mae_uk": mae, "val/best_ilc_mse_uk2": self._data.best_ilc_mse_uk2}
        self.log_dict(others, sync_dist=True)
        for scheduler in self._schedulers(on_plateau=True):
            scheduler.step(loss)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if not all(weights.isfinite().all() for weights in self.parameters()):
            self._require_finite(math.nan)
        ranks = self.trainer.world_size
        checkpoint["cmbnet"] = {
            "format": FORMAT_VERSION,
            "version": version("cmbnet"),
            "run": self.run.plain(),
            "step": self.global_step,
            "trained_on": self._hardware() if ranks == 1 else f"{ranks} × {self._hardware()}",
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        restore_position(self.trainer, checkpoint, self.run)
        # An extended run has another schedule than the one that was saved, and format 2 saved none.
        if checkpoint["cmbnet"]["run"]["model"]["steps"] != self.run.model.steps or not checkpoint["lr_schedulers"]:
            self._other_schedule = checkpoint

    @property
    def _data(self) -> Any:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    def _seed(self, step: int) -> None:
        """Make a network's own random numbers, as for dropout, the same in a resumed run."""
        seed = int(generator(self.run.survey.seed, "train/network", step, self.global_rank).integers(2**63))
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)

    def _backward(self, batch: dict[str, Tensor]) -> Tensor:
        """Accumulate the gradients of a batch's mean loss, one micro-batch at a time."""
        size, pixels = len(batch["kept"]), self._pixels(batch).clamp(min=1)
        starts = range(0, size, self.run.trainer.micro_batch or size)
        total = torch.zeros((), device=self.device)
        for start in starts:
            with self._averaging_ranks(start == starts[-1]):
                loss = self._summed_loss({name: x[start : start + starts.step] for name, x in batch.items()})
                self.manual_backward(loss / pixels)
            total += loss.detach()
        return total / pixels

    def _summed_loss(self, batch: dict[str, Tensor]) -> Tensor:
        if self._shares is None:
            return self._score(batch)[0]
        trained = [weights for weights in self.parameters() if weights.requires_grad]  # a callback may freeze some
        return self._shares.total(lambda share: self._score(share)[0], batch, trained)

    def _score(self, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The summed loss, and each pixel's residual, which is zero where it isn't kept."""
        cmb, kept = batch["cmb"][:, self.network.wanted], batch["kept"]
        estimate = self.network(batch["images"], kept, *([batch["context"]] if "context" in batch else []))
        scale_uk = self.network.scale_uk if estimate.unit_uk is None else estimate.unit_uk
        return self.loss(estimate, cmb, kept, scale_uk=scale_uk), (estimate.cmb.detach() - cmb) * kept

    def _pixels(self, batch: dict[str, Tensor]) -> Tensor:
        return batch["kept"].sum() * batch["cmb"][:, self.network.wanted].shape[1]

    def _log_progress(self, loss: Tensor) -> None:
        """Log means since the loggers' last point, which are far less noisy than one batch's figures."""
        self._recent_losses.append(loss)
        mean, seconds = torch.stack(self._recent_losses).mean(), time.perf_counter() - self._since
        # The progress bar reads its figures at every step, and on a GPU that would wait for the step to end.
        self.log("train/loss", mean, prog_bar=self.device.type == "cpu")
        self.log("train/examples_per_s", len(self._recent_losses) * self.run.model.batch / seconds)
        if self.global_step % self.trainer.log_every_n_steps == 0:  # type: ignore[attr-defined]
            self._require_finite(float(self.trainer.strategy.reduce(mean.clone())))
            self.on_train_epoch_start()

    def _require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            step = self.global_step
            raise CmbnetError(f"training diverged by step {step}; earlier checkpoints are intact: lower model.lr")

    def _schedulers(self, *, on_plateau: bool) -> list[Any]:
        schedulers = [config.scheduler for config in self.trainer.lr_scheduler_configs]
        return [scheduler for scheduler in schedulers if isinstance(scheduler, ReduceLROnPlateau) == on_plateau]

    def _averaging_ranks(self, wanted: bool) -> AbstractContextManager:
        strategy = self.trainer.strategy
        return (
            strategy.block_backward_sync() if isinstance(strategy, ParallelStrategy) and not wanted else nullcontext()
        )

    def _hardware(self) -> str:
        if self.device.type == "cuda":
            return torch.cuda.get_device_name(self.device)
        return "Apple GPU" if self.device.type == "mps" else describe_cpu()
