"""A recipe's optimisers, and their learning-rate schedulers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, ReduceLROnPlateau

from cmbnet.nets.precision import fast_dtype
from cmbnet.training.parts import build_part
from cmbnet.training.settings import Recipe


def build_optimizers(recipe: Recipe, module: nn.Module) -> list[Optimizer]:
    named = dict(module.named_parameters())
    match recipe.optimizer:
        case "adam":
            return [torch.optim.Adam(named.values(), recipe.lr, fused=True)]
        case "adamw":
            return [torch.optim.AdamW(named.values(), recipe.lr, fused=True)]
        case "muon":
            matrices = [named.pop(name) for name in list(named) if name.endswith(".matrix")]
            return [torch.optim.Adam(named.values(), recipe.lr, fused=True), Muon(matrices, recipe.lr)]
        case spec:
            return [build_part(spec, list(named.values()), where="model.optimizer", kind=Optimizer, lr=recipe.lr)]


def build_scheduler(recipe: Recipe, optimizer: Optimizer) -> LRScheduler:
    """One that is stepped after each batch, or for `ReduceLROnPlateau`, after each validation."""
    if recipe.scheduler is None:
        return LambdaLR(optimizer, lambda step: recipe.lr_at(step) / recipe.lr)
    offered = {"T_max": recipe.steps, "total_steps": recipe.steps, "max_lr": recipe.lr}
    return build_part(recipe.scheduler, optimizer, where="model.scheduler", kind=LRScheduler, **offered)


def reschedule(checkpoint: dict[str, Any], schedulers: list[LRScheduler]) -> None:
    """Take new schedulers to a checkpoint's step, and put them and their learning rates in place of its own."""
    if isinstance(schedulers[0], ReduceLROnPlateau):  # it follows the scores, whatever the run's length
        return
    for scheduler, saved in zip(schedulers, checkpoint["optimizer_states"], strict=True):
        scheduler.optimizer.step()  # torch wants it to step first; with no gradients yet, nothing changes
        for _ in range(checkpoint["cmbnet"]["step"]):
            scheduler.step()
        saved["param_groups"] = scheduler.optimizer.state_dict()["param_groups"]
    checkpoint["lr_schedulers"] = [scheduler.state_dict() for scheduler in schedulers]


class Muon(Optimizer):
    """`torch.optim.Muon` with `adjust_lr_fn="match_rms_adamw"`, in float32 where bfloat16 would be emulated.

    torch's always computes in bfloat16, which is many times slower on such hardware. The method is that of Jordan et
    al. 2024, with the step size of Liu et al. 2025 (arXiv:2502.16982).
    """

    def __init__(self, matrices: list[nn.Parameter], lr: float) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": 0.1, "momentum": 0.95})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for matrix in group["params"]:
                if matrix.grad is None:
                    continue
                if not self.state[matrix]:
                    self.state[matrix]["momentum_buffer"] = torch.zeros_like(matrix)
                average = self.state[matrix]["momentum_buffer"].lerp_(matrix.grad, 1 - group["momentum"])
                update = _orthogonalized(matrix.grad.lerp(average, group["momentum"]))
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.add_(update, alpha=-group["lr"] * 0.2 * max(matrix.shape) ** 0.5)
        return loss


def _orthogonalized(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near 1, by five Newton-Schulz iterations."""
    tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.T if tall else matrix).to(fast_dtype(matrix.device))
    x = x / x.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.T if tall else x
