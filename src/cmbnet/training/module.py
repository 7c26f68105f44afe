"""The LightningModule of every network."""

from contextlib import AbstractContextManager, nullcontext
from importlib.metadata import version
from typing import Any

import lightning
import torch
from lightning.pytorch.strategies import ParallelStrategy
from torch import Tensor

from cmbnet.cleaners.checkpoint import FORMAT_VERSION
from cmbnet.cleaners.networks import Network
from cmbnet.resources import describe_cpu, keep_freed_memory
from cmbnet.training.losses import pixel_loss
from cmbnet.training.settings import Run


class Separator(lightning.LightningModule):
    """Optimises by hand, because the paper takes several optimiser steps on each batch."""

    def __init__(self, network: Network, run: Run) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.network = network
        self.run = run
        self.scores: dict[str, float] = {}
        """The latest validation's figures, over all ranks."""
        self.example: tuple[Tensor, Tensor] | None = None
        """The first validation sky's true CMB and residual."""

    @property
    def step(self) -> int:
        """The number of batches that have been trained on."""
        return self.global_step // self.run.model.updates_per_step

    def configure_model(self) -> None:
        keep_freed_memory()  # each rank is a new process
        if self.run.trainer.compile:
            self.network.compile()

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        recipe = self.run.model
        named = dict(self.network.named_parameters())
        matrices = [named.pop(name) for name in list(named) if recipe.optimizer == "muon" and name.endswith(".matrix")]
        optimizers: list[torch.optim.Optimizer] = [torch.optim.Adam(named.values(), recipe.lr, fused=True)]
        if matrices:
            optimizers.append(torch.optim.Muon(matrices, recipe.lr, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"))
        return optimizers

    def training_step(self, batch: dict[str, Tensor], batch_idx: int) -> Tensor:
        recipe = self.run.model
        optimizers: Any = self.optimizers()
        optimizers = optimizers if isinstance(optimizers, list) else [optimizers]
        lr = recipe.lr_at(self.step)
        size = len(batch["kept"])
        starts = range(0, size, self.run.trainer.micro_batch or size)
        n_pixels = batch["kept"].sum().clamp(min=1) * len(self.run.survey.fields)
        for _ in range(recipe.repeats):
            total = torch.zeros((), device=self.device)
            for start in starts:
                with self._averaging_ranks(start == starts[-1]):
                    losses, _ = self._losses({name: x[start : start + starts.step] for name, x in batch.items()})
                    loss = losses.sum() / n_pixels
                    self.manual_backward(loss)
                total += loss.detach()
            if recipe.clip:
                torch.nn.utils.clip_grad_norm_(self.parameters(), recipe.clip, foreach=True)
            for optimizer in optimizers:
                optimizer.param_groups[0]["lr"] = lr
                optimizer.step()
                optimizer.zero_grad()
        return total

    def on_validation_start(self) -> None:
        self._sums = torch.zeros(3, dtype=torch.float64, device=self.device)

    def validation_step(self, batch: dict[str, Tensor], batch_idx: int) -> None:
        sky = batch_idx * self.trainer.world_size + self.global_rank
        if sky >= self.run.survey.skies.val:
            return
        tiles = [self._losses({name: x[i : i + 1] for name, x in batch.items()}) for i in range(len(batch["kept"]))]
        losses, residual = map(torch.cat, zip(*tiles, strict=True))
        n_pixels = batch["kept"].sum() * len(self.run.survey.fields)
        self._sums += torch.stack([losses.double().sum(), residual.double().square().sum(), n_pixels])
        if sky == 0:
            self.example = (batch["cmb"][:, self.network.wanted] * batch["kept"]).cpu(), residual.cpu()

    def on_validation_epoch_end(self) -> None:
        loss, squares, n_pixels = self.trainer.strategy.reduce(self._sums.clone(), reduce_op="sum").tolist()  # type: ignore[union-attr]
        self.scores = {"val/loss": loss / n_pixels, "val/mse_uk2": squares / n_pixels}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        hardware = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else describe_cpu()
        ranks = self.trainer.world_size
        checkpoint["cmbnet"] = {
            "format": FORMAT_VERSION,
            "version": version("cmbnet"),
            "run": self.run.plain(),
            "step": self.step,
            "trained_on": hardware if ranks == 1 else f"{ranks} × {hardware}",
        }

    def _losses(self, batch: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Each pixel's loss and residual; both are zero where it isn't kept."""
        estimate = self.network(batch["images"], batch["kept"])
        residual = (estimate.cmb - batch["cmb"][:, self.network.wanted]) * batch["kept"]
        losses = pixel_loss(self.run.model.loss, residual, estimate.sigma, scale_uk=self.network.scale_uk)
        return losses * batch["kept"], residual

    def _averaging_ranks(self, wanted: bool) -> AbstractContextManager:
        strategy = self.trainer.strategy
        return (
            strategy.block_backward_sync() if isinstance(strategy, ParallelStrategy) and not wanted else nullcontext()
        )
