"""Weights that daod did not save: their names, the input that they need, and the network that they fit."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.checkpoint.c2_model_loading import convert_c2_detectron_names
from torch import Tensor

TORCHVISION_INPUT = {
    "INPUT.FORMAT": "RGB",
    "MODEL.PIXEL_MEAN": [123.675, 116.28, 103.53],
    "MODEL.PIXEL_STD": [58.395, 57.12, 57.375],
    "MODEL.RESNETS.STRIDE_IN_1X1": False,
}
MSRA_INPUT = {
    "INPUT.FORMAT": "BGR",
    "MODEL.PIXEL_MEAN": [102.9801, 115.9465, 122.7717],
    "MODEL.PIXEL_STD": [1.0, 1.0, 1.0],
    "MODEL.RESNETS.STRIDE_IN_1X1": True,
}

_TORCHVISION_RENAMES = [
    (r"^(conv1|bn1)\.", r"stem.\1."),
    (r"^layer(\d)", lambda match: f"res{int(match[1]) + 1}"),
    (r"\.bn(\d)\.", r".conv\1.norm."),
    (r"\.downsample\.0\.", ".shortcut."),
    (r"\.downsample\.1\.", ".shortcut.norm."),
]
# A ResNet's depth, by the convolutions in a block and the blocks in res4.
_DEPTHS = {(2, 2): 18, (2, 6): 34, (3, 6): 50, (3, 23): 101, (3, 36): 152}
# Config keys that are the number of a layer's outputs.
_WIDTHS = {
    "MODEL.RESNETS.STEM_OUT_CHANNELS": r"stem\.conv1\.weight",
    "MODEL.FPN.OUT_CHANNELS": r"fpn_lateral\d\.weight",
    "MODEL.ROI_BOX_HEAD.FC_DIM": r"box_head\.fc1\.weight",
    "MODEL.ROI_BOX_HEAD.CONV_DIM": r"box_head\.conv1\.weight",
}


def renamed(key: str, rules: Sequence[tuple[str, Any]]) -> str:
    for pattern, replacement in rules:
        key = re.sub(pattern, replacement, key)
    return key


def from_torchvision(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """A torchvision or timm ResNet under Detectron2's names, without its classifier."""
    return {
        renamed(key, _TORCHVISION_RENAMES): tensor
        for key, tensor in tensors.items()
        if not key.startswith("fc.")
    }


def from_caffe2(blobs: dict[str, Tensor]) -> dict[str, Tensor]:
    """Caffe2's blobs under Detectron2's names."""
    has_batch_norm = not any("_gn_" in name for name in blobs)
    tensors = convert_c2_detectron_names(blobs)[0]
    tensors.pop("stem.conv1.bias", None)  # a leftover in the MSRA files, which Detectron2 ignores too
    if has_batch_norm:  # its statistics are folded into the scale and bias
        for key in [key for key in tensors if key.endswith(".norm.weight")]:
            tensors.setdefault(key.replace(".weight", ".running_mean"), torch.zeros_like(tensors[key]))
            tensors.setdefault(key.replace(".weight", ".running_var"), torch.ones_like(tensors[key]))
    return tensors


def caffe2_input(tensors: dict[str, Tensor]) -> dict[str, Any]:
    """Caffe2's plain ResNets are MSRA's. Those with groups or group norm stride in their 3×3 convolution."""
    if _groups(tensors) == 1 and "stem.conv1.norm.running_mean" in tensors:
        return MSRA_INPUT
    return {"INPUT.FORMAT": "BGR", "MODEL.RESNETS.STRIDE_IN_1X1": False}


def is_converted_msra(tensors: dict[str, Tensor]) -> bool:
    """Whether a backbone's norms are trained but have no statistics, as only Caffe2 leaves them."""
    scale = tensors.get("stem.conv1.norm.weight")
    mean = tensors.get("stem.conv1.norm.running_mean")
    if scale is None or mean is None:
        return False
    return bool((scale != 1).any() and (mean == 0).all()) and _groups(tensors) == 1


def is_faster_rcnn(tensors: dict[str, Tensor]) -> bool:
    return bool(_named(tensors, r"box_predictor\.cls_score\.weight"))


def architecture_of(tensors: dict[str, Tensor]) -> dict[str, Any]:
    """The config values that the tensors' names and shapes tell."""
    config: dict[str, Any] = {}
    for key, name in _WIDTHS.items():
        if layers := _named(tensors, name):
            config[key] = len(layers[0])
    if _named(tensors, r"box_head\.(fc|conv)1\.weight"):
        config["MODEL.ROI_BOX_HEAD.NUM_FC"] = len(_named(tensors, r"box_head\.fc\d\.weight"))
        config["MODEL.ROI_BOX_HEAD.NUM_CONV"] = len(_named(tensors, r"box_head\.conv\d\.weight"))

    first_block = _named(tensors, r"res2\.0\.conv\d\.weight")
    blocks_in_res4 = len(_named(tensors, r"res4\.\d+\.conv1\.weight"))
    if depth := _DEPTHS.get((len(first_block), blocks_in_res4)):
        config["MODEL.RESNETS.DEPTH"] = depth
        config["MODEL.RESNETS.RES2_OUT_CHANNELS"] = len(first_block[-1])
        config["MODEL.RESNETS.NUM_GROUPS"] = _groups(tensors)
        config["MODEL.RESNETS.WIDTH_PER_GROUP"] = len(first_block[0]) // _groups(tensors)
    return config


def _named(tensors: dict[str, Tensor], name: str) -> list[Tensor]:
    """The layers' weights whose names end in the pattern `name`, in the order of their names."""
    pattern = re.compile(rf"(^|\.){name}$")
    return [tensors[key] for key in sorted(tensors) if pattern.search(key) and tensors[key].ndim > 1]


def _groups(tensors: dict[str, Tensor]) -> int:
    """Of a ResNeXt's 3×3 convolutions, and 1 for a ResNet."""
    layers = _named(tensors, r"res2\.0\.conv2\.weight")
    return max(layers[0].shape[0] // layers[0].shape[1], 1) if layers else 1
