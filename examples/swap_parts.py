"""Swap the loss, optimiser, scheduler, logger and callbacks: python swap_parts.py [OPTION ...]."""

import sys

from lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn

from cmbnet.cli.main import main


class Charbonnier(nn.Module):
    def __init__(self, width: float) -> None:
        super().__init__()
        self.width = width

    def forward(self, estimate: Tensor, cmb: Tensor) -> Tensor:
        return ((estimate - cmb).square() + self.width**2).sqrt()


class WeightNorm(Callback):
    def on_validation_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        module.log("weights/norm", nn.utils.get_total_norm(module.parameters()))


OPTIONS = """
    model.loss._target_=swap_parts.Charbonnier model.loss.width=0.1
    model.optimizer._target_=torch.optim.RAdam model.optimizer.weight_decay=0.001
    model.scheduler._target_=torch.optim.lr_scheduler.OneCycleLR
    logger=csv
    callbacks=[early_stopping,lr_monitor] callbacks.norm._target_=swap_parts.WeightNorm
"""

if __name__ == "__main__":
    main(["train", *OPTIONS.split(), "out=outputs/swapped", *sys.argv[1:]])
