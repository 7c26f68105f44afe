"""Choosing the device, and the floating-point types that it multiplies fastest."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

_CPU_HAS_BFLOAT16 = torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def gpus() -> tuple[str, int]:
    """The type of this machine's GPUs, NVIDIA's or Apple's, and how many PyTorch sees; ("cpu", 0) if it sees none."""
    if torch.cuda.is_available():
        return "cuda", torch.cuda.device_count()
    return ("mps", 1) if torch.backends.mps.is_available() else ("cpu", 0)


def fast_dtype(device: torch.device | str) -> torch.dtype:
    """bfloat16 where the hardware has units for it, otherwise float32: emulated bfloat16 is slower than float32."""
    device = torch.device(device)
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = device.type == "cpu" and _CPU_HAS_BFLOAT16
    return torch.bfloat16 if native else torch.float32


@contextmanager
def exact_convolutions(device: torch.device) -> Iterator[None]:
    """Keep cuDNN from rounding float32 inputs to TF32, whose 11 bits would lose the CMB under a bright Galaxy."""
    if device.type != "cuda":
        yield
        return
    settings = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, settings.fp32_precision = settings.fp32_precision, "ieee"
    try:
        yield
    finally:
        settings.fp32_precision = before
