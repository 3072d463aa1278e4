"""The parts of a frozen transformer that PyTorch is slow at on a CPU in bf16. They have no gradient there."""

import functools

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.weak import WeakTensorKeyDictionary

from . import native
from .precision import autocast_dtype, half_type

HEAD_WIDTH = 64

_USUAL_TOKENS = 576
_PACKED_WEIGHTS = WeakTensorKeyDictionary()  # with the count of the weight's changes when it was packed


def _takes_cpu_kernel(tensor: Tensor) -> bool:
    in_bf16 = tensor.is_cpu and half_type(tensor) == autocast_dtype(tensor.device) == torch.bfloat16
    return in_bf16 and not tensor.requires_grad


@functools.cache
def _has_amx() -> bool:
    return torch.cpu._init_amx()  # which also asks Linux for leave to use it


def self_attention(qkv: Tensor) -> Tensor:
    """[B, N, C] from each token's query, key and value, [B, N, 3 · C], with heads of 64 channels."""
    if not (_takes_cpu_kernel(qkv) and native.has_kernels("cpu")):
        queries, keys, values = qkv.unflatten(2, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4).unbind()
        return F.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)
    qkv = qkv.bfloat16().contiguous()
    images, tokens, channels = qkv.shape
    out = qkv.new_empty(images, tokens, channels // 3)
    heads = out.shape[2] // HEAD_WIDTH
    native.call_cpu(
        "self_attention", qkv=qkv, out=out, images=images, tokens=tokens, heads=heads, amx=_has_amx()
    )
    return out


def frozen_linear(layer: nn.Linear, inputs: Tensor, gelu: bool = False) -> Tensor:
    """`layer(inputs)`, and then a GELU if asked for.

    On a CPU in bf16, a GELU of its own would take twice as long as the matrix product.
    """
    if not _takes_cpu_kernel(inputs) or layer.weight.requires_grad:
        return F.gelu(layer(inputs)) if gelu else layer(inputs)
    operands = inputs.bfloat16(), _packed(layer.weight), layer.bias.bfloat16()
    return torch.ops.mkldnn._linear_pointwise(*operands, "gelu" if gelu else "none", [], "none")


def _packed(weight: Tensor) -> Tensor:
    """In bf16 and in oneDNN's layout. Converting it for each view would cost a quarter of the product."""
    if weight.is_inference():  # which does not count its changes
        return weight.bfloat16()
    version, packed = _PACKED_WEIGHTS.get(weight, (None, None))
    if version != weight._version:
        packed = torch.ops.mkldnn._reorder_linear_weight(weight.bfloat16(), _USUAL_TOKENS)
        _PACKED_WEIGHTS[weight] = weight._version, packed
    return packed
