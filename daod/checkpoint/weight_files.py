"""Reading weights from the Hugging Face Hub, Detectron2's zoo or a local file. No file can run code."""

import pickle
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import safetensors.torch
import torch
import yaml
from detectron2.utils.file_io import PathManager
from torch import Tensor

from ..config import flatten
from ..errors import DaodError
from .dinov2 import from_dinov2, is_dinov2
from .migrations import FORMAT_VERSION, migrated
from .outside import (
    MSRA_INPUT,
    TORCHVISION_INPUT,
    architecture_of,
    caffe2_input,
    from_caffe2,
    from_torchvision,
    is_converted_msra,
)

_HUB_FILE = "model.safetensors"
_TORCH_SIGNATURES = (b"PK\x03\x04", b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19")  # a zip, or the format before 1.6


@dataclass(frozen=True)
class Weights:
    """The tensors of a backbone or a detector, and what is known of the network that they came from.

    Args:
        origin: the file's name, for messages.
        tensors: under Detectron2's names, which may lack the leading modules.
        settings: the input that they need, by config key. Other values give no error, only a worse detector.
        classes: the class heads' names, in daod's own files.
        role: "teacher" or "student" in daod's own files.
        config: by dotted key, a daod file's whole config, or what the shapes of other weights tell.
        records, source_statistics: what a daod file says about its training.
        threshold: a daod file's recommended least score.
    """

    origin: str
    tensors: dict[str, Tensor]
    settings: dict[str, Any] = field(default_factory=dict)
    classes: list[str] | None = None
    role: str = "model"
    config: dict[str, Any] = field(default_factory=dict)
    records: dict[str, Any] = field(default_factory=dict)
    source_statistics: dict[str, Any] = field(default_factory=dict)
    threshold: float | None = None


def read_weights(name: str) -> Weights:
    """`name` is a value of MODEL.WEIGHTS. The file's content tells its kind, whatever it is called."""
    content = read_file(_fetch(name))
    if "format_version" in content:
        return own_weights(name, content)
    tensors = _named_tensors(content)
    if is_dinov2(tensors):
        tensors, architecture = from_dinov2(tensors)
        return Weights(name, tensors, TORCHVISION_INPUT, config=architecture)
    if "conv1_w" in tensors:
        tensors = from_caffe2(tensors)
        settings = caffe2_input(tensors)
    elif "layer1.0.conv1.weight" in tensors:
        tensors = from_torchvision(tensors)
        settings = MSRA_INPUT if is_converted_msra(tensors) else TORCHVISION_INPUT
    elif content.get("__author__") == "torchvision":
        settings = TORCHVISION_INPUT
    else:
        settings = MSRA_INPUT if is_converted_msra(tensors) else {}
    return Weights(name, tensors, settings, config=architecture_of(tensors))


def _named_tensors(content: dict[str, Any]) -> dict[str, Tensor]:
    """Without the wrappers that training scripts add, and without Caffe2's optimiser state."""
    inner = next((content[key] for key in ("model", "state_dict", "blobs") if key in content), content)
    if not isinstance(inner, dict):
        return {}
    return {
        str(key).removeprefix("module."): torch.tensor(value) if isinstance(value, np.ndarray) else value
        for key, value in inner.items()
        if isinstance(value, Tensor | np.ndarray) and not str(key).endswith("_momentum")
    }


def own_weights(name: str, content: dict[str, Any]) -> Weights:
    """The detector in one of daod's model files or checkpoints."""
    config = dict(flatten(yaml.safe_load(content["config"])))
    settings = {key: config[key] for key in TORCHVISION_INPUT}
    return Weights(
        name,
        content["model"],
        settings,
        content["classes"],
        content["role"],
        config,
        content["records"],
        content["source_statistics"],
        content["threshold"],
    )


def _fetch(name: str) -> Path:
    path = Path(name).expanduser()
    if path.is_file():
        return path
    if (path / _HUB_FILE).is_file():
        return path / _HUB_FILE
    on_hub = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not path.parent.exists()
    if "://" not in name and (not on_hub or path.suffix in (".pth", ".pt", ".pkl", ".safetensors")):
        raise DaodError(f"MODEL.WEIGHTS: no such file: {name}")
    try:
        if on_hub:
            cached = huggingface_hub.try_to_load_from_cache(name, _HUB_FILE)
            if isinstance(cached, str):
                return Path(cached)
            print(f"Downloading {name} from the Hugging Face Hub, once", file=sys.stderr, flush=True)
            return Path(huggingface_hub.hf_hub_download(name, _HUB_FILE))
        return Path(PathManager.get_local_path(name))
    except Exception as error:  # each client has errors of its own
        reason = str(error).strip().partition("\n")[0]
        address = f"https://huggingface.co/{name}/resolve/main/{_HUB_FILE}" if on_hub else "it"
        raise DaodError(
            f"MODEL.WEIGHTS: cannot download {name} ({reason}). Fetch {address} on another machine, "
            "and end the command with MODEL.WEIGHTS and that file or its folder"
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


def _load(path: Path) -> Any:
    with path.open("rb") as stream:
        head = stream.read(32)
        stream.seek(0)
        if any(signature in head for signature in _TORCH_SIGNATURES):
            return torch.load(stream, map_location="cpu", weights_only=True)
        if head[8:10] == b'{"':  # the length of a JSON header, then the header
            return safetensors.torch.load_file(path)
        return _ArrayUnpickler(stream, encoding="latin1").load()


def read_file(path: Path) -> dict[str, Any]:
    """The content of a PyTorch file, a safetensors file, or a pickle of arrays."""
    try:
        content = _load(path)
    except OSError as error:
        raise DaodError(f"{path}: cannot be read ({error.strerror})") from error
    except Exception as error:  # damaged files fail in many ways
        raise DaodError(f"{path}: damaged, or holds more than tensors ({type(error).__name__})") from error
    if not isinstance(content, dict):
        raise DaodError(f"{path}: holds no named weights")
    if content.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise DaodError(f"{path}: format version {content['format_version']} needs a newer daod")
    return migrated(content) if "format_version" in content else content
