"""Reading weights from the Hugging Face Hub, Detectron2's zoo or a local file. No file can run code."""

import pickle
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import safetensors.torch
import torch
import yaml
from detectron2.checkpoint.c2_model_loading import convert_c2_detectron_names
from detectron2.utils.file_io import PathManager
from torch import Tensor

from ..config import flatten, lookup
from ..errors import DaodError
from .migrations import FORMAT_VERSION, migrated

# How the weights were trained to see an image. Other values give no error, only a worse detector.
TORCHVISION_INPUT = {
    "INPUT.FORMAT": "RGB",
    "MODEL.PIXEL_MEAN": [123.675, 116.28, 103.53],
    "MODEL.PIXEL_STD": [58.395, 57.12, 57.375],
    "MODEL.RESNETS.STRIDE_IN_1X1": False,
}
_MSRA_INPUT = {"INPUT.FORMAT": "BGR", "MODEL.PIXEL_STD": [1.0, 1.0, 1.0], "MODEL.RESNETS.STRIDE_IN_1X1": True}

# What a detector's outputs mean. Again, other values can fit the same tensors.
_GEOMETRY = (
    "MODEL.ANCHOR_GENERATOR.",
    "MODEL.RPN.BBOX_REG_WEIGHTS",
    "MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS",
    "MODEL.ROI_BOX_HEAD.POOLER_",
    "MODEL.DETR.NUM_HEADS",
    "MODEL.DETR.NUM_POINTS",
)

_TORCHVISION_RENAMES = [
    (r"^(conv1|bn1)\.", r"stem.\1."),
    (r"^layer(\d)", lambda match: f"res{int(match[1]) + 1}"),
    (r"\.bn(\d)\.", r".conv\1.norm."),
    (r"\.downsample\.0\.", ".shortcut."),
    (r"\.downsample\.1\.", ".shortcut.norm."),
]


@dataclass(frozen=True)
class Weights:
    origin: str
    tensors: dict[str, Tensor]  # under Detectron2's names, which may lack the leading modules
    settings: dict[str, Any] = field(default_factory=dict)  # config values that the weights need
    classes: list[str] | None = None
    role: str = "model"  # "teacher" or "student" in daod's own files
    geometry: dict[str, Any] = field(default_factory=dict)  # training may change these; evaluation may not


def read_weights(name: str) -> Weights:
    content = read_file(_fetch(name))
    if "format_version" in content:
        return own_weights(name, content)
    tensors = next((content[key] for key in ("model", "state_dict", "blobs") if key in content), content)
    tensors = {
        str(key).removeprefix("module."): torch.tensor(value) if isinstance(value, np.ndarray) else value
        for key, value in (tensors.items() if isinstance(tensors, dict) else ())
        if isinstance(value, Tensor | np.ndarray) and not str(key).endswith("_momentum")
    }
    if "conv1_w" in tensors:
        return _from_caffe2(name, tensors)
    if "layer1.0.conv1.weight" in tensors:
        return Weights(name, from_torchvision(tensors), TORCHVISION_INPUT)
    return Weights(name, tensors, TORCHVISION_INPUT if content.get("__author__") == "torchvision" else {})


def own_weights(name: str, content: dict[str, Any]) -> Weights:
    """The detector in one of daod's model files or checkpoints."""
    config = yaml.safe_load(content["config"])
    settings = {key: lookup(config, key) for key in TORCHVISION_INPUT}
    geometry = {key: value for key, value in flatten(config) if key.startswith(_GEOMETRY)}
    return Weights(name, content["model"], settings, content["classes"], content["role"], geometry)


def from_torchvision(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """A torchvision or timm ResNet under Detectron2's names, without its classifier."""
    return {renamed(key, _TORCHVISION_RENAMES): value for key, value in tensors.items() if key[:3] != "fc."}


def renamed(key: str, rules: Sequence[tuple[str, Any]]) -> str:
    for pattern, replacement in rules:
        key = re.sub(pattern, replacement, key)
    return key


def _from_caffe2(name: str, blobs: dict[str, Tensor]) -> Weights:
    tensors = convert_c2_detectron_names(blobs)[0]
    tensors.pop("stem.conv1.bias", None)  # a leftover in the MSRA files, which Detectron2 ignores too
    # Caffe2's norms have their statistics folded into the scale and bias.
    for key in [key for key in tensors if key.endswith(".norm.weight")]:
        tensors.setdefault(key.replace(".weight", ".running_mean"), torch.zeros_like(tensors[key]))
        tensors.setdefault(key.replace(".weight", ".running_var"), torch.ones_like(tensors[key]))
    return Weights(
        name,
        tensors,
        _MSRA_INPUT | {"MODEL.PIXEL_MEAN": [102.9801, 115.9465, 122.7717]} if "MSRA" in name else {},
    )


def _fetch(name: str) -> Path:
    path = Path(name).expanduser()
    if path.is_file():
        return path
    on_hub = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not path.parent.exists()
    if "://" not in name and (not on_hub or path.suffix in (".pth", ".pt", ".pkl", ".safetensors")):
        raise DaodError(f"MODEL.WEIGHTS: no such file: {name}")
    try:
        if on_hub:
            cached = huggingface_hub.try_to_load_from_cache(name, "model.safetensors")
            return Path(
                cached
                if isinstance(cached, str)
                else huggingface_hub.hf_hub_download(name, "model.safetensors")
            )
        return Path(PathManager.get_local_path(name))
    except Exception as error:  # each client has errors of its own
        reason = str(error).strip().partition("\n")[0]
        raise DaodError(
            f"MODEL.WEIGHTS: cannot download {name} ({reason}); a local file works too"
        ) from error


class _ArrayUnpickler(pickle.Unpickler):
    _ALLOWED = re.compile(
        r"numpy\.(ndarray|dtype|_?core\.(multiarray\.(_reconstruct|scalar)|numeric\._frombuffer))"
        r"|collections\.OrderedDict|_codecs\.encode"
    )

    def find_class(self, module: str, name: str) -> Any:
        if not self._ALLOWED.fullmatch(f"{module}.{name}"):
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, and only arrays are loaded")
        return super().find_class(module, name)


def read_file(path: Path) -> dict[str, Any]:
    try:
        if path.suffix == ".safetensors":
            content = safetensors.torch.load_file(path)
        elif path.suffix == ".pkl":
            with path.open("rb") as stream:
                content = _ArrayUnpickler(stream, encoding="latin1").load()
        else:
            content = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise DaodError(f"{path}: cannot be read ({error.strerror})") from error
    except Exception as error:  # damaged files fail in many ways
        raise DaodError(f"{path}: damaged, or holds more than tensors ({type(error).__name__})") from error
    if not isinstance(content, dict):
        raise DaodError(f"{path}: holds no named weights")
    if content.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise DaodError(f"{path}: format version {content['format_version']} needs a newer daod")
    return migrated(content) if "format_version" in content else content
