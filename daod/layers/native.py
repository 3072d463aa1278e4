"""Calls into the kernels that setup.py builds from csrc."""

import ctypes
import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .signatures import RESULT_TYPES, SIGNATURES

CUDA_TYPES = [torch.float32, torch.float16, torch.bfloat16]  # kernels are given a type's index


@functools.cache
def _library(device_type: str) -> ctypes.CDLL | None:
    spec = importlib.util.find_spec(f"daod._{device_type}_kernels")
    return ctypes.CDLL(spec.origin) if spec else None


@torch.compiler.assume_constant_result
def has_kernels(device_type: str) -> bool:
    """Whether the kernels for this kind of device, "cpu" or "cuda", were built."""
    return _library(device_type) is not None


def takes_cuda_kernel(tensor: Tensor) -> bool:
    """Whether a CUDA kernel can work on the tensor, given its device and its type."""
    return tensor.is_cuda and tensor.dtype in CUDA_TYPES and has_kernels("cuda")


def packed_boxes(boxes: Tensor) -> Tensor:
    """Boxes as the kernels load them: fp32, each in one aligned piece."""
    boxes = boxes.detach().float().contiguous()
    return boxes.clone() if boxes.storage_offset() % 4 else boxes


@functools.cache
def _kernel(library: ctypes.CDLL, device_type: str, name: str) -> Callable[..., Any]:
    function = getattr(library, name)
    function.argtypes = list(SIGNATURES[device_type][name].values())
    function.restype = RESULT_TYPES[device_type]
    return function


def _call(device_type: str, name: str, **arguments: Tensor | float | None) -> Any:
    parameters = SIGNATURES[device_type][name]
    if arguments.keys() != parameters.keys():
        raise TypeError(f"daod's kernel {name} takes {list(parameters)}, not {list(arguments)}")
    kernel = _kernel(_library(device_type), device_type, name)
    return kernel(*(arguments[parameter] for parameter in parameters))


def call_cpu(name: str, **arguments: Tensor | float | None) -> None:
    """Run a CPU kernel on as many threads as PyTorch uses.

    Args:
        name: a key of `SIGNATURES["cpu"]`.
        arguments: the kernel's parameters but `threads`. Tensors must have the layout that it expects.
    """
    _call("cpu", name, **arguments, threads=torch.get_num_threads())


def call_cuda(name: str, device: torch.device, **arguments: Tensor | float | None) -> None:
    """Launch a CUDA kernel on PyTorch's current stream, without waiting for it.

    Args:
        name: a key of `SIGNATURES["cuda"]`.
        device: the GPU that holds the tensors.
        arguments: the kernel's parameters but `device` and `stream`. Tensors must have the layout that
            it expects.
    """
    with torch.cuda.device(device):
        stream = torch.cuda.current_stream().cuda_stream
        error = _call("cuda", name, **arguments, device=device.index or 0, stream=stream)
    if error:
        raise RuntimeError(f"daod's CUDA kernel {name} failed: {error.decode()}")
