"""DINOv2's weights as the Hugging Face Hub has them."""

import math
from typing import Any

import torch
from torch import Tensor

_LAYERS = {"norm1": "norm1", "norm2": "norm2", "up": "mlp.fc1"}
_SCALED_LAYERS = {"project": ("attention.output.dense", "layer_scale1"), "down": ("mlp.fc2", "layer_scale2")}


def is_dinov2(tensors: dict[str, Tensor]) -> bool:
    return {"encoder.layer.0.layer_scale1.lambda1", "encoder.layer.0.mlp.fc1.weight"} <= tensors.keys()


def from_dinov2(tensors: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors of `daod.modeling.DINOv2`, and the config values that build it."""
    tensors = {key: tensor.float() for key, tensor in tensors.items()}
    positions = tensors["embeddings.position_embeddings"]
    side = math.isqrt(positions.shape[1] - 1)
    registers = tensors.get("embeddings.register_tokens", positions[:, :0])
    own = {
        "patch_embed.weight": tensors["embeddings.patch_embeddings.projection.weight"],
        "patch_embed.bias": tensors["embeddings.patch_embeddings.projection.bias"],
        "cls_token": tensors["embeddings.cls_token"] + positions[:, :1],
        "registers": registers,
        "positions": positions[:, 1:].unflatten(1, (side, side)).permute(0, 3, 1, 2),
    }
    depth = sum(key.endswith("layer_scale1.lambda1") for key in tensors)
    for index in range(depth):
        prefix = f"encoder.layer.{index}."
        block = {
            key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)
        }
        own |= {f"blocks.{index}.{key}": tensor for key, tensor in _block(block).items()}
    settings = {"WIDTH": positions.shape[2], "DEPTH": depth, "REGISTERS": registers.shape[1]}
    return own, {"MODEL.BACKBONE.NAME": "DINOv2"} | {f"MODEL.DINO.{key}": settings[key] for key in settings}


def _block(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    own = {}
    for kind in ("weight", "bias"):
        parts = [tensors[f"attention.attention.{part}.{kind}"] for part in ("query", "key", "value")]
        own[f"qkv.{kind}"] = torch.cat(parts)
        own |= {f"{ours}.{kind}": tensors[f"{theirs}.{kind}"] for ours, theirs in _LAYERS.items()}
    for ours, (theirs, scale_name) in _SCALED_LAYERS.items():
        scale = tensors[f"{scale_name}.lambda1"]
        own[f"{ours}.weight"] = tensors[f"{theirs}.weight"] * scale[:, None]
        own[f"{ours}.bias"] = tensors[f"{theirs}.bias"] * scale
    return own
