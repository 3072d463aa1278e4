"""The files that a run saves: checkpoints to resume from, and the final model."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import yaml
from detectron2.config import CfgNode, get_cfg
from detectron2.modeling import META_ARCH_REGISTRY

from ..config import default_config, flatten
from ..errors import DaodError, some_of
from ..files import replacing
from ..methods import detector_config
from ..modeling import Detector
from ..modeling.rcnn import stock_names
from .migrations import FORMAT_VERSION
from .weight_files import read_file

logger = logging.getLogger(__name__)

FINAL_MODEL = "model_final.pth"
_KEPT_CHECKPOINTS = 2
# Keys that may change on resume, because the remaining steps stay the same run.
_FREE_ON_RESUME = (
    "GIVEN_KEYS",
    "RECIPE",
    "OUTPUT_DIR",
    "VIS_PERIOD",
    "CUDNN_BENCHMARK",
    "TEST.",
    "TEACHER.SCORE_TOLERANCE",
    "DATASETS.TEST",
    "DATALOADER.CACHE_GIB",
    "DATALOADER.MAX_BAD_IMAGES",
    "DATALOADER.NUM_WORKERS",
    "MODEL.CUDA_GRAPHS",
    "MODEL.DEVICE",
    "MODEL.WEIGHTS",
    "SOLVER.ACCUMULATION_STEPS",
    "SOLVER.AMP.",
    "SOLVER.CHECKPOINT_PERIOD",
    "SOLVER.COMPILE",
    "SOLVER.MAX_ITER",
    "SOLVER.MAX_SKIPPED_STEPS",
)


def model_content(detector: Detector, classes: Sequence[str], role: str) -> dict[str, Any]:
    """What every saved file holds beside its config. A run fills in the statistics and its records."""
    return {
        "format_version": FORMAT_VERSION,
        "model": {key: tensor.cpu().contiguous() for key, tensor in detector.state_dict().items()},
        "classes": list(classes),
        "role": role,
        "threshold": detector.usual_threshold,
        "source_statistics": {},
        "records": {},
    }


def save_atomically(content: dict[str, Any] | str, path: Path) -> None:
    with replacing(path) as stream:
        if isinstance(content, str):
            stream.write(content.encode())
        else:
            torch.save(content, stream)


def save_model(cfg: CfgNode, content: dict[str, Any], path: Path) -> None:
    """Save a `model_content` with its detector's config, and beside it a YAML file for Detectron2's tools."""
    cfg = detector_config(cfg)
    save_atomically(content | {"config": cfg.dump()}, path)
    cfg = stock_names(cfg)
    cfg.MODEL.WEIGHTS = str(path.resolve())
    save_atomically(_for_inference(cfg).dump(), path.with_suffix(".yaml"))


def _for_inference(cfg: CfgNode) -> CfgNode:
    """Without daod's training keys, which a stock Detectron2 would refuse."""
    stock = META_ARCH_REGISTRY.get(cfg.MODEL.META_ARCHITECTURE).__module__.startswith("detectron2.")
    unused = set(default_config().MODEL) - set(get_cfg().MODEL) if stock else set()
    model = {key: value for key, value in cfg.MODEL.items() if key not in unused}
    inputs = {key: cfg.INPUT[key] for key in ("FORMAT", "MIN_SIZE_TEST", "MAX_SIZE_TEST")}
    test = {"DETECTIONS_PER_IMAGE": cfg.TEST.DETECTIONS_PER_IMAGE}
    return CfgNode({"VERSION": cfg.VERSION, "MODEL": model, "INPUT": inputs, "TEST": test})


def checkpoints(folder: Path) -> list[Path]:
    """Oldest first."""
    return sorted(folder.glob("checkpoint_" + "[0-9]" * 7 + ".pth"))


def save_checkpoint(content: dict[str, Any], folder: Path, steps: int) -> None:
    path = folder / f"checkpoint_{steps:07d}.pth"
    if broken := [key for key, tensor in content["student"].items() if not tensor.isfinite().all()]:
        raise DaodError(f"training diverged: {some_of(broken)} not finite; lower SOLVER.BASE_LR")
    save_atomically(content, path)
    for old in [file for file in checkpoints(folder) if file <= path][:-_KEPT_CHECKPOINTS]:
        old.unlink()


def read_last_checkpoint(folder: Path) -> dict[str, Any] | None:
    """The newest checkpoint that can be read."""
    files = checkpoints(folder)
    for file in reversed(files):
        try:
            content = read_file(file)
        except DaodError as error:
            if file == files[0]:
                raise
            logger.warning("%s; trying the one before it", error)
        else:
            logger.info("Resuming from %s", file)
            return content
    return None


def require_same_run(cfg: CfgNode, classes: Sequence[str], checkpoint: dict[str, Any]) -> None:
    saved, now = (dict(flatten(yaml.safe_load(text))) for text in (checkpoint["config"], cfg.dump()))
    saved["classes"] = checkpoint["classes"]
    now["classes"] = list(classes)
    changed = [
        f"{key} ({saved[key]} then, {value} now)"
        for key, value in now.items()
        if saved.get(key, value) != value and not key.startswith(_FREE_ON_RESUME)
    ]
    if changed:
        raise DaodError(f"cannot resume with another config: {some_of(changed, 8)}")
