"""What training minimises."""

import math

import torch
from torch import Tensor
from torch.nn import functional

_HUBER_SIGMAS = 3.0
_MAX_WEIGHT = 100.0  # keeps the few pixels with hopeless errors from ruling a batch
_COVERAGES = {1: 0.6827, 2: 0.9545}


def pixel_loss(kind: str, residual: Tensor, sigma: Tensor | None, *, scale_uk: Tensor | float) -> Tensor:
    """The loss of each pixel, for residuals that are measured in units of `scale_uk`."""
    scaled = residual / scale_uk
    if kind == "l1":
        loss = scaled.abs()
    else:
        # Errors span three decades. Measured against the stated ones, faint and bright sky both get a say, and the
        # weight tilts that towards the mean square (as in Seitzer et al. 2022).
        width = torch.ones_like(scaled) if sigma is None else sigma.detach() / scale_uk
        loss = functional.huber_loss(scaled / width, torch.zeros_like(scaled), reduction="none", delta=_HUBER_SIGMAS)
        loss = loss * width.clamp(max=_MAX_WEIGHT)
    return loss if sigma is None else loss + _coverage_loss(residual.detach(), sigma)


def _coverage_loss(residual: Tensor, sigma: Tensor) -> Tensor:
    """Pinball losses that are least where ±σ holds 68% of the residuals and ±2σ holds 95%, whatever their tails."""
    excess = torch.log(residual.abs() + 1e-6) - torch.log(sigma)
    terms = [
        torch.relu(excess - math.log(width)) - (1 - share) * (excess - math.log(width))
        for width, share in _COVERAGES.items()
    ]
    return terms[0] + terms[1]
