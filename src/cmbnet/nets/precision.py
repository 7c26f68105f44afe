"""Which floating-point type a device multiplies fastest."""

import torch


def fast_dtype(device: torch.device | str) -> torch.dtype:
    """bfloat16 where the hardware has units for it, otherwise float32: emulated bfloat16 is slower than float32."""
    device = torch.device(device)
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        native = device.type == "cpu" and _CPU_HAS_BFLOAT16
    return torch.bfloat16 if native else torch.float32


_CPU_HAS_BFLOAT16 = torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
