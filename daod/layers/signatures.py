"""The parameters of each kernel in csrc, by name and in order. The C sources say what each means."""

import ctypes
from ctypes import c_double, c_int64, c_void_p
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Pointer:
    """A parameter that takes a tensor's address, or NULL for None.

    Args:
        dtype: the type that the kernel reads or writes there. None stands for `void*`, which takes any.
    """

    dtype: torch.dtype | None

    def address(self, tensor: Tensor | None) -> int | None:
        if tensor is None:
            return None
        if self.dtype not in (None, tensor.dtype):
            raise TypeError(f"expected a tensor of {self.dtype}, not of {tensor.dtype}")
        return tensor.data_ptr()


Signature = dict[str, Any]

_ANY = Pointer(None)
_BOOLS = Pointer(torch.bool)
_FLOATS = Pointer(torch.float32)
_INT32S = Pointer(torch.int32)
_INT64S = Pointer(torch.int64)


def _integers(*names: str) -> Signature:
    return dict.fromkeys(names, c_int64)


_ATTENTION_SIZES = _integers("batch", "cells", "heads", "channels", "queries", "levels", "points")
_WINOGRAD_SIZES = _integers(
    "images", "height", "width", "inputs", "outputs", "is_bf16", "has_avx512", "threads"
)
_CUDA_LAUNCH: Signature = {"device": c_int64, "stream": c_void_p}

_CPU: dict[str, Signature] = {
    "deform_attn": {
        "value": _ANY,
        "locations": _ANY,
        "weights": _ANY,
        "output": _ANY,
        "grad_value": _ANY,
        "grad_locations": _ANY,
        "grad_weights": _ANY,
        "shapes": _INT64S,
        **_ATTENTION_SIZES,
        **_integers("cell_stride", "head_stride", "is_double", "threads"),
    },
    "self_attention": {"qkv": _ANY, "out": _ANY, **_integers("images", "tokens", "heads", "amx", "threads")},
    "roi_align": {
        "maps": _FLOATS,
        "boxes": _FLOATS,
        "levels": _INT64S,
        "pooled": _FLOATS,
        **_integers("level", "images", "rois", "height", "width", "channels"),
        **_integers("bins", "sampling_ratio", "aligned"),
        "scale": c_double,
        **_integers("backward", "threads"),
    },
    "winograd_conv": {
        "maps": _ANY,
        "kernel": _ANY,
        "bias": _FLOATS,
        "out": _ANY,
        **_integers("relu", "skips_zeros"),
        **_WINOGRAD_SIZES,
    },
    "winograd_kernel_gradient": {"maps": _ANY, "kernel": _ANY, "out": _ANY, **_WINOGRAD_SIZES},
}

_CUDA: dict[str, Signature] = {
    "assign": {
        "costs": _FLOATS,
        "valid": _BOOLS,
        "result": _INT64S,
        "scratch": _ANY,
        **_integers("problems", "images", "slots", "columns"),
        **_CUDA_LAUNCH,
    },
    "best_overlaps": {
        "candidates": _FLOATS,
        "labels": _FLOATS,
        "valid": _BOOLS,
        "best_iou": _FLOATS,
        "best_label": _INT64S,
        "labels_iou": _FLOATS,
        "is_labels_best": _BOOLS,
        **_integers("images", "count", "slots", "candidate_stride"),
        **_CUDA_LAUNCH,
    },
    "bias_relu": {
        "cells": _ANY,
        "bias": _ANY,
        "residual": _ANY,
        **_integers("count", "channels", "type"),
        **_CUDA_LAUNCH,
    },
    "deform_attn": {
        "value": _ANY,
        "locations": _FLOATS,
        "weights": _FLOATS,
        "output": _ANY,
        "grad_value": _FLOATS,
        "grad_locations": _FLOATS,
        "grad_weights": _FLOATS,
        "shapes": _INT64S,
        **_ATTENTION_SIZES,
        "type": c_int64,
        **_CUDA_LAUNCH,
    },
    "nms": {
        "boxes": _FLOATS,
        "groups": _INT64S,
        "valid": _BOOLS,
        "order": _INT64S,
        "kept": _INT64S,
        "kept_boxes": _FLOATS,
        "kept_groups": _INT32S,
        **_integers("images", "count", "limit"),
        "threshold": c_double,
        **_CUDA_LAUNCH,
    },
    "probe": _CUDA_LAUNCH,
    "pyramid_roi_align": {
        "table": _INT64S,
        "scales": _FLOATS,
        "boxes": _FLOATS,
        "levels": _INT64S,
        "pooled": _ANY,
        **_integers("maps", "images", "rois", "channels"),
        **_integers("bins", "sampling_ratio", "aligned", "backward", "type"),
        **_CUDA_LAUNCH,
    },
}

SIGNATURES = {"cpu": _CPU, "cuda": _CUDA}
# A CUDA kernel returns its error's text, or NULL.
RESULT_TYPES = {"cpu": None, "cuda": ctypes.c_char_p}
