"""Calls into the kernels that setup.py builds from csrc."""

import ctypes
import functools
import importlib.util
import logging
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .signatures import RESULT_TYPES, SIGNATURES, Pointer

logger = logging.getLogger(__name__)

CUDA_TYPES = [torch.float32, torch.float16, torch.bfloat16]  # kernels are given a type's index


@functools.cache
def _library(device_type: str) -> ctypes.CDLL | None:
    spec = importlib.util.find_spec(f"daod._{device_type}_kernels")
    return ctypes.CDLL(spec.origin) if spec else None


def why_no_kernels(device: torch.device | str) -> str | None:
    """What keeps daod's kernels from running on the device, if anything does."""
    device = torch.device(device)
    if device.type == "cuda":
        return _probe_gpu(torch.cuda.current_device() if device.index is None else device.index)
    return None if _library(device.type) else f"no {device.type.upper()} kernels were built"


@functools.cache
def _probe_gpu(index: int) -> str | None:
    """Launch an empty kernel. It fails if the build lacks code for this GPU, or needs a newer driver."""
    reason = None
    try:
        if _library("cuda"):
            call_cuda("probe", torch.device("cuda", index))
        else:
            reason = "no CUDA kernels were built"
    except (OSError, AttributeError, RuntimeError) as error:  # a library is missing, stale or unfit
        reason = f"the CUDA kernels cannot run on {torch.cuda.get_device_name(index)} ({error})"
    if reason:
        logger.warning("Using portable operators, which are slower and take more memory: %s", reason)
    return reason


@torch.compiler.assume_constant_result
def has_kernels(device: torch.device | str) -> bool:
    """Whether the kernels for the device were built, and can run on it."""
    return why_no_kernels(device) is None


def takes_cuda_kernel(tensor: Tensor) -> bool:
    """Whether a CUDA kernel can work on the tensor, given its device and its type."""
    return tensor.is_cuda and tensor.dtype in CUDA_TYPES and has_kernels(tensor.device)


def packed_boxes(boxes: Tensor) -> Tensor:
    """Boxes as the kernels load them: fp32, each in one aligned piece."""
    boxes = boxes.detach().float().contiguous()
    return boxes.clone() if boxes.storage_offset() % 4 else boxes


@functools.cache
def _kernel(library: ctypes.CDLL, device_type: str, name: str) -> Callable[..., Any]:
    function = getattr(library, name)
    kinds = SIGNATURES[device_type][name].values()
    function.argtypes = [ctypes.c_void_p if isinstance(kind, Pointer) else kind for kind in kinds]
    function.restype = RESULT_TYPES[device_type]
    return function


def _call(device_type: str, name: str, arguments: dict[str, Any]) -> Any:
    parameters = SIGNATURES[device_type][name]
    if arguments.keys() != parameters.keys():
        raise TypeError(f"daod's kernel {name} takes {list(parameters)}, not {list(arguments)}")
    values = []
    for parameter, kind in parameters.items():
        value = arguments[parameter]
        values.append(kind.address(value) if type(kind) is Pointer else value)
    return _kernel(_library(device_type), device_type, name)(*values)


def call_cpu(name: str, **arguments: Tensor | float | None) -> None:
    """Run a CPU kernel on as many threads as PyTorch uses.

    Args:
        name: a key of `SIGNATURES["cpu"]`.
        arguments: the kernel's parameters but `threads`. Tensors must have the layout that it expects.
    """
    _call("cpu", name, arguments | {"threads": torch.get_num_threads()})


def call_cuda(name: str, device: torch.device, **arguments: Tensor | float | None) -> None:
    """Launch a CUDA kernel on PyTorch's current stream, without waiting for it.

    Args:
        name: a key of `SIGNATURES["cuda"]`.
        device: the GPU that holds the tensors.
        arguments: the kernel's parameters but `device` and `stream`. Tensors must have the layout that
            it expects.
    """
    index = device.index or 0
    with torch.cuda.device(index):
        stream = torch.cuda.current_stream().cuda_stream
        error = _call("cuda", name, arguments | {"device": index, "stream": stream})
    if error:
        raise RuntimeError(f"daod's CUDA kernel {name} failed: {error.decode()}")
