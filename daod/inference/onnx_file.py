"""What an exported file holds beside its graph, and running it in ONNX Runtime."""

import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
from PIL import Image

from ..errors import DaodError

OUTPUTS = ["boxes", "scores", "classes"]
THRESHOLD = "threshold"  # the graph's constant that holds the least score
_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Metadata:
    """Each field is a key of the file's metadata, with its value as JSON."""

    classes: list[str]
    threshold: float
    # The rest lets `daod eval` score the file as it would score the model.
    scoring_threshold: float
    most_boxes: int
    protocol: dict[str, str]
    renames: dict[str, str]
    trained_images: dict[str, list[int]]
    format_version: int = _FORMAT_VERSION

    def store_in(self, model: onnx.ModelProto) -> None:
        onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in asdict(self).items()})


def read_onnx(path: Path) -> tuple[onnx.ModelProto, Metadata]:
    """A file that `daod export` wrote."""
    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
    except Exception as error:  # damaged files fail in many ways
        raise DaodError(f"{path}: damaged, or not an ONNX file ({type(error).__name__})") from error
    entries = {entry.key: entry.value for entry in model.metadata_props}
    keys = [field.name for field in fields(Metadata)]
    is_ours = entries.get("format_version") == str(_FORMAT_VERSION) and entries.keys() >= set(keys)
    if not is_ours or THRESHOLD not in (constant.name for constant in model.graph.initializer):
        raise DaodError(f"{path} is not as this version of `daod export` writes it: export the model again")
    return model, Metadata(**{key: json.loads(entries[key]) for key in keys})


def set_threshold(model: onnx.ModelProto, threshold: float) -> None:
    """Change the least score of the graph's boxes."""
    (constant,) = (constant for constant in model.graph.initializer if constant.name == THRESHOLD)
    constant.CopyFrom(onnx.numpy_helper.from_array(np.array(threshold, np.float32), THRESHOLD))


def session_options() -> onnxruntime.SessionOptions:
    """Quiet, and with as many threads as PyTorch uses."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # errors only
    options.intra_op_num_threads = torch.get_num_threads()
    return options


class GraphInput:
    """Turns RGB images [H, W, 3] of uint8 into what an exported graph takes.

    Attributes:
        size: the graph's fixed height and width, if it has them.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        sides = [side.dim_value for side in model.graph.input[0].type.tensor_type.shape.dim]
        self.size = (sides[2], sides[3]) if len(sides) == 4 else None

    def fitted(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The image in the top left corner of a black one of `size`, and the factors [4] on its boxes."""
        if self.size is None:
            return image, np.ones(4)
        scale = min(self.size[0] / image.shape[0], self.size[1] / image.shape[1])
        height, width = (max(round(side * scale), 1) for side in image.shape[:2])
        canvas = np.zeros((*self.size, 3), np.uint8)
        canvas[:height, :width] = Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR)
        return canvas, np.tile([width / image.shape[1], height / image.shape[0]], 2)

    def feed(self, fitted: np.ndarray) -> dict[str, np.ndarray]:
        """The graph's inputs by name, for an image that `fitted` gave."""
        if self.size is None:
            return {"image": fitted}
        return {"image": fitted.transpose(2, 0, 1)[None].astype(np.float32, order="C")}


class OnnxDetector:
    """Runs an exported graph of either kind on RGB images [H, W, 3] of uint8.

    Args:
        threshold: the least score, in place of the graph's own.
    """

    def __init__(self, model: onnx.ModelProto, threshold: float) -> None:
        changed = onnx.ModelProto()
        changed.CopyFrom(model)
        set_threshold(changed, threshold)
        self.input = GraphInput(model)
        self._session = onnxruntime.InferenceSession(
            changed.SerializeToString(), session_options(), providers=["CPUExecutionProvider"]
        )

    def __call__(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Boxes [n, 4] in the image's pixels, scores [n] and classes [n]."""
        fitted, factors = self.input.fitted(image)
        boxes, scores, classes = self._session.run(OUTPUTS, self.input.feed(fitted))
        boxes = np.minimum(boxes / factors, np.tile(image.shape[1::-1], 2)).astype(np.float32)
        used = (classes >= 0) & (boxes[:, 2:] > boxes[:, :2]).all(1)
        return boxes[used], scores[used], classes[used]
