"""Converting the checkpoints that MRT's authors released."""

from collections.abc import Sequence
from pathlib import Path

from detectron2.config import CfgNode
from torch import Tensor

from ..config import default_config
from ..data.readers.cityscapes import LABEL_IDS
from ..errors import DaodError
from ..methods import build_detector
from .outside import TORCHVISION_INPUT, from_torchvision, renamed
from .saving import model_content, save_model
from .settings import configure
from .weight_files import Weights, read_file
from .weights import load_weights

UNUSED = "-"
# The class of each output row, by the number of rows.
_RELEASED_ROWS = {
    9: [UNUSED, "person", "car", "train", "rider", "truck", "motorcycle", "bicycle", "bus"],
    4: [UNUSED, "car", UNUSED, UNUSED],
    2: [UNUSED, "car"],
}
_BACKBONE = "backbone.intermediate_getter."
_RENAMES = [
    (r"^transformer\.level_embed", "encoder.level_embed"),
    (r"^transformer\.", ""),
    # All decoder layers share one head, which the file holds six times.
    (r"^class_embed\.\d+\.", "class_embed."),
    (r"^bbox_embed\.\d+\.layers\.(\d)", lambda match: f"bbox_embed.{2 * int(match[1])}"),
]


def _released_config() -> CfgNode:
    cfg = default_config()
    cfg.MODEL.META_ARCHITECTURE = "DeformableDETR"
    cfg.MODEL.DEVICE = "cpu"
    cfg.MODEL.RESNETS.OUT_FEATURES = list(cfg.MODEL.DETR.IN_FEATURES)
    cfg.INPUT.MAX_SIZE_TEST = 1332
    return cfg


def _rename(path: Path, released: dict[str, Tensor]) -> dict[str, Tensor]:
    backbone = {
        key.removeprefix(_BACKBONE): value for key, value in released.items() if key.startswith(_BACKBONE)
    }
    tensors = {f"backbone.{key}": value for key, value in from_torchvision(backbone).items()}
    for key, value in released.items():
        if key.startswith(_BACKBONE):
            continue
        first_copy = tensors.setdefault(renamed(key, _RENAMES), value)
        if not first_copy.equal(value):
            raise DaodError(f"{path}: {key} differs between decoder layers; box refinement is not supported")
    return tensors


def import_mrt(checkpoint: Path, output: Path, rows: Sequence[str] | None = None) -> list[str]:
    """Write a daod model, and return its classes. `rows` names each output row, or drops it with "-"."""
    for file in (output, output.with_suffix(".yaml")):
        if file.exists():
            raise DaodError(f"{file} exists: remove it or choose another --output")
    released = read_file(checkpoint)
    if "class_embed.0.weight" not in released or not all(isinstance(v, Tensor) for v in released.values()):
        raise DaodError(f"{checkpoint}: not a checkpoint in the layout of MRT's authors")
    tensors = _rename(checkpoint, released)
    count = len(tensors["class_embed.weight"])
    names = list(rows or _RELEASED_ROWS.get(count, []))
    order = names if rows else list(LABEL_IDS.values())
    classes = [name for name in order if name in names and name != UNUSED]
    if len(names) != count or not classes or len(set(classes)) < len(classes):
        raise DaodError(
            f"{checkpoint} has {count} class rows: give --classes a distinct name or '-' for each"
        )
    for key in ("class_embed.weight", "class_embed.bias"):
        tensors[key] = tensors[key][[names.index(name) for name in classes]]
    weights = Weights(str(checkpoint), tensors, TORCHVISION_INPUT, classes)
    cfg = configure(_released_config(), classes, weights)
    detector = build_detector(cfg)
    load_weights(detector, weights, classes, whole=True)
    save_model(cfg, model_content(detector, classes, "model"), output)
    return classes
