"""Opening a model file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode

from ..checkpoint.weight_files import own_weights, read_file
from ..checkpoint.weights import load_weights
from ..config import apply_overrides, default_config, validate
from ..errors import DaodError
from ..methods import build_detector
from ..modeling import Detector


@dataclass(frozen=True)
class Model:
    """A trained detector, with what its file says about it."""

    cfg: CfgNode
    detector: Detector  # frozen, in eval mode, on the config's device
    classes: list[str]
    threshold: float  # the recommended least score


class ModelFile:
    """A model or a checkpoint, read but not yet built.

    Attributes:
        threshold: its recommended least score.
        renames: each old name in its training labels, with the new one.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = path
        self.content = read_file(Path(path).expanduser())
        if "format_version" not in self.content:
            raise DaodError(f"{path}: not a daod model; `daod import-mrt` converts those of MRT's authors")
        self.threshold: float = self.content["threshold"]
        self.weights = own_weights(str(path), self.content)
        self.renames: dict[str, str] = dict(self.weights.config.get("DATASETS.RENAME", ()))

    def build(self, overrides: Sequence[Any] = (), least_score: float | None = None) -> Model:
        """The detector with its weights.

        Args:
            overrides: KEY VALUE pairs for its config.
            least_score: below this the detector itself drops a box. By default, as in its config.
        """
        cfg = _saved_config(self.content["config"])
        if least_score is not None:
            for section in cfg.MODEL.values():
                if isinstance(section, CfgNode) and "SCORE_THRESH_TEST" in section:
                    section.SCORE_THRESH_TEST = least_score
        apply_overrides(cfg, overrides)
        validate(cfg)
        detector = build_detector(cfg)
        classes = self.content["classes"]
        load_weights(detector, self.weights, classes, whole=True)
        return Model(cfg, detector, classes, self.threshold)


def _saved_config(text: str) -> CfgNode:
    """The run's config, but for the device, which describes the machine that it ran on."""
    cfg = default_config()
    device = cfg.MODEL.DEVICE
    cfg.set_new_allowed(True)  # an extension's keys
    cfg.merge_from_other_cfg(CfgNode(yaml.safe_load(text)))
    cfg.MODEL.DEVICE = device
    return cfg
