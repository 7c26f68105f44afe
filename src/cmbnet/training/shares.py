"""Giving each of a CPU's threads its own share of a batch.

torch's threads divide each of a step's hundreds of operations, and wait for each other after every one. When another
program takes a core, each wait lasts until the delayed thread runs again, and two threads are far slower than one.
Shares meet once in a step. They are fixed and are summed in order, so the result doesn't depend on the load.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

_MOST_SHARES = 4  # each runs the network's Python code, and only one thread at a time can


class Shares:
    """Until it is closed, the calling thread computes on one core."""

    def __init__(self, examples: int) -> None:
        self._threads = torch.get_num_threads()
        self.count = min(self._threads, examples, _MOST_SHARES)
        each = max((self._threads - 1) // self.count, 1)  # where there are many cores, one is left for other programs
        self._pool = ThreadPoolExecutor(self.count, "cmbnet-share", initializer=_use_threads, initargs=(each,))
        torch.set_num_threads(1)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        torch.set_num_threads(self._threads)

    def map[T](self, function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        """`map` on the threads, which record gradients if the caller does."""
        inference, gradients = torch.is_inference_mode_enabled(), torch.is_grad_enabled()

        def call(item: Any) -> T:
            with torch.inference_mode(inference), torch.set_grad_enabled(gradients):
                return function(item)

        return list(self._pool.map(call, items))

    def total(self, loss: Callable[[dict], Tensor], batch: dict[str, Tensor], parameters: Sequence[Tensor]) -> Tensor:
        """The sum of `loss` over the shares of a batch. The threads have also done the work of its `backward`."""

        def differentiate(share: Sequence[Tensor]) -> tuple[Tensor, ...]:
            value = loss(dict(zip(batch, share, strict=True)))
            return value.detach(), *torch.autograd.grad(value, parameters)

        results = self.map(differentiate, zip(*(x.chunk(self.count) for x in batch.values()), strict=True))
        value, *gradients = (sum(terms[1:], terms[0]) for terms in zip(*results, strict=True))
        return _KnownGradients.apply(value, gradients, *parameters)


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # a thread's first call sets its count to the process's, and would undo the next line
    torch.set_num_threads(count)


class _KnownGradients(torch.autograd.Function):
    """A value with the given gradients, so that Lightning's backward pass and its hooks run as usual."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, gradients: list[Tensor], *parameters: Tensor) -> Tensor:
        ctx.gradients = gradients
        return value.clone()

    @staticmethod
    def backward(ctx: Any, factor: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(factor * gradient for gradient in ctx.gradients)
