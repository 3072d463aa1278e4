"""Mixed precision."""

import torch
from torch import Tensor


def autocast_dtype(device: torch.device) -> torch.dtype | None:
    """The half-precision type that the device computes natively, if any."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    # Without these instructions, bf16 on a CPU is slower than fp32.
    native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else None


def autocast(device: torch.device, dtype: torch.dtype | None) -> torch.autocast:
    """A context that computes in `dtype` on the device, or in fp32 if that is None."""
    return torch.autocast(device.type, dtype, enabled=dtype is not None)


def half_type(tensor: Tensor) -> torch.dtype | None:
    """The type that autocast is computing in on the tensor's device, if it is on."""
    device = tensor.device.type
    enabled = device != "meta" and torch.is_autocast_enabled(device)
    return torch.get_autocast_dtype(device) if enabled else None
