"""What training minimises."""

import inspect
import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from cmbnet.cleaners.networks.base import Estimate
from cmbnet.errors import CmbnetError
from cmbnet.targets import instantiate
from cmbnet.training.parts import build_part
from cmbnet.training.settings import Target

_HUBER_SIGMAS = 3.0
_MAX_WEIGHT = 100.0  # keeps the few pixels with hopeless errors from ruling a batch
_COVERAGES = {1: 0.6827, 2: 0.9545}


class Loss(nn.Module):
    """A recipe's loss, summed over the kept pixels. A network's stated errors add a term of their own."""

    def __init__(self, choice: str | Target) -> None:
        super().__init__()
        self.choice = choice
        self.own = None if isinstance(choice, str) else _users_loss(choice)

    def forward(self, estimate: Estimate, cmb: Tensor, kept: Tensor, *, scale_uk: Tensor | float) -> Tensor:
        """`scale_uk` is the unit in which errors are measured."""
        residual, sigma = (estimate.cmb - cmb) * kept, estimate.sigma
        if self.own is not None:
            losses = self.own(estimate.cmb * kept / scale_uk, cmb * kept / scale_uk)
            if not isinstance(losses, Tensor) or losses.shape not in ((), cmb.shape):
                raise CmbnetError("model.loss must return a tensor: the mean loss, or the loss of each pixel")
            # A mean is also over the pixels that aren't kept, where both images are zero.
            total = (losses * kept).sum() if losses.ndim else losses * cmb.numel()
        elif self.choice == "l1":
            total = (residual / scale_uk).abs().sum()
        elif self.choice == "mse":
            total = (residual / scale_uk).square().sum()
        else:
            total = _huber(residual / scale_uk, None if sigma is None else sigma.detach() / scale_uk).sum()
        return total if sigma is None else total + (_coverage_loss(residual.detach(), sigma) * kept).sum()


def _users_loss(spec: Target) -> Callable[[Tensor, Tensor], Tensor]:
    """A function that takes the two images, or else what a class or factory builds."""
    named = instantiate(spec | {"_partial_": True}, where="model.loss")
    arguments = inspect.signature(named.func).parameters.values()
    unset = [each for each in arguments if each.default is each.empty and each.name not in spec]
    if inspect.isfunction(named.func) and sum(each.kind <= each.POSITIONAL_OR_KEYWORD for each in unset) == 2:
        return partial(named.func, **named.keywords)
    return build_part(spec, where="model.loss", kind=Callable)


def _huber(residual: Tensor, sigma: Tensor | None) -> Tensor:
    # Errors span three decades. Measured against the stated ones, faint and bright sky both get a say, and the
    # weight tilts that towards the mean square (as in Seitzer et al. 2022).
    width = torch.ones_like(residual) if sigma is None else sigma
    loss = functional.huber_loss(residual / width, torch.zeros_like(residual), reduction="none", delta=_HUBER_SIGMAS)
    return loss * width.clamp(max=_MAX_WEIGHT)


def _coverage_loss(residual: Tensor, sigma: Tensor) -> Tensor:
    """Pinball losses that are least where ±σ holds 68% of the residuals and ±2σ holds 95%, whatever their tails."""
    excess = torch.log(residual.abs() + 1e-6) - torch.log(sigma)
    terms = [
        torch.relu(excess - math.log(width)) - (1 - share) * (excess - math.log(width))
        for width, share in _COVERAGES.items()
    ]
    return terms[0] + terms[1]
