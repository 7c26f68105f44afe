"""New realisations of noise that has been through an ILC, without running the ILC again.

Such noise is correlated between channels and between pixels, and its level follows the ILC's weights over the sky.
A filter that only turns phases, and turns them alike in every channel, keeps all of that. If its phases are random and
it reaches only a few pixels, it gives Gaussian noise of the same local spectra, most of whose variance is new.
"""

import torch
from torch import Tensor
from torch.nn import functional

_TAPS = 3
_MARGIN = 8
_TURN_RADIANS = 2.4


def draw_turns(count: int, seed: int) -> Tensor:
    """(count, ...): the random numbers of a filter for each example."""
    return torch.randn(count, _TAPS * _TAPS + 1, generator=torch.Generator().manual_seed(seed))


def rephased(noise: Tensor, turns: Tensor, *, pixel: int = 1) -> Tensor:
    """(batch, ..., row, column) through each example's filter. `pixel` is 2 for images of half the resolution."""
    height, width = noise.shape[-2:]
    margin = min(_MARGIN // pixel, height - 1, width - 1)
    padded = functional.pad(noise.flatten(1, -3), (margin,) * 4, mode="reflect")
    rows = 2 * torch.pi / pixel * torch.fft.fftfreq(padded.shape[-2], device=noise.device)[:, None]
    columns = 2 * torch.pi / pixel * torch.fft.rfftfreq(padded.shape[-1], device=noise.device)
    # An odd phase keeps the images real.
    steps = [(i, j) for i in range(-1, _TAPS - 1) for j in range(_TAPS)]
    waves = torch.stack([torch.sin(i * rows + j * columns) for i, j in steps])
    turns = turns.to(noise.device)
    phase = torch.einsum("bt,trc->brc", turns[:, 1:], waves) * (_TURN_RADIANS / _TAPS)
    response = torch.polar(torch.ones_like(phase), phase) * turns[:, :1, None].sign()
    filtered = torch.fft.irfft2(torch.fft.rfft2(padded) * response[:, None], s=padded.shape[-2:])
    return filtered[..., margin : margin + height, margin : margin + width].unflatten(1, noise.shape[1:-2])
