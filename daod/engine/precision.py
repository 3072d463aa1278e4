"""Mixed precision."""

import torch


def autocast_dtype(device: torch.device) -> torch.dtype | None:
    """The half-precision type that the device computes natively, if any."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    # Without these instructions, bf16 on a CPU is slower than fp32.
    native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else None
