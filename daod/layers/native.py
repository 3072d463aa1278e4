"""Calls into the kernels that setup.py builds from csrc."""

import ctypes
import functools
import importlib.util
from typing import Any

import torch
from torch import Tensor

CUDA_TYPES = [torch.float32, torch.float16, torch.bfloat16]  # kernels are given a type's index


@functools.cache
def _library(device_type: str) -> ctypes.CDLL | None:
    spec = importlib.util.find_spec(f"daod._{device_type}_kernels")
    return ctypes.CDLL(spec.origin) if spec else None


@torch.compiler.assume_constant_result
def has_kernels(device_type: str) -> bool:
    return _library(device_type) is not None


def takes_cuda_kernel(tensor: Tensor) -> bool:
    return tensor.is_cuda and tensor.dtype in CUDA_TYPES and has_kernels("cuda")


def packed_boxes(boxes: Tensor) -> Tensor:
    """Boxes as the kernels load them: fp32, each in one aligned piece."""
    boxes = boxes.detach().float().contiguous()
    return boxes.clone() if boxes.storage_offset() % 4 else boxes


def _to_c(value: Tensor | float | None) -> Any:
    if value is None or isinstance(value, Tensor):
        return ctypes.c_void_p(None if value is None else value.data_ptr())
    return ctypes.c_double(value) if isinstance(value, float) else ctypes.c_int64(value)


def call_cpu(name: str, *arguments: Tensor | float | None) -> None:
    """Tensors go as pointers, ints as int64 and floats as doubles; the thread count comes last."""
    getattr(_library("cpu"), name)(*map(_to_c, arguments), _to_c(torch.get_num_threads()))


def call_cuda(name: str, device: torch.device, *arguments: Tensor | float | None) -> None:
    """As `call_cpu`, on PyTorch's current stream; the device's index and the stream come last."""
    function = getattr(_library("cuda"), name)
    function.restype = ctypes.c_char_p
    with torch.cuda.device(device):
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        error = function(*map(_to_c, arguments), _to_c(device.index or 0), stream)
    if error:
        raise RuntimeError(f"daod's CUDA kernel {name} failed: {error.decode()}")
