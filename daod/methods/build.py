"""Builds the student and its teacher from a config."""

import torch
from detectron2.config import CfgNode
from torch import nn

from ..layers.fused_backbone import fuse_layers
from ..modeling import Detector
from .method import Method, method_class, new_detector


def build_method(cfg: CfgNode) -> Method:
    """The student. If MODEL.META_ARCHITECTURE is a detector, it trains on the source alone."""
    return _on_device(cfg, method_class(cfg)(cfg))


def build_detector(cfg: CfgNode) -> Detector:
    """The frozen detector, in eval mode, of a method's config or of a detector's own.

    As a teacher it is no part of the student, whose `train()` can't reach it.
    """
    return _on_device(cfg, new_detector(cfg)).eval().requires_grad_(False)


def _on_device[ModuleT: nn.Module](cfg: CfgNode, model: ModuleT) -> ModuleT:
    model.to(torch.device(cfg.MODEL.DEVICE), memory_format=torch.channels_last)  # type: ignore[call-overload]
    fuse_layers(model)
    return model
