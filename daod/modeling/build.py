"""Builds the student and its teacher from a config."""

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from torch import nn

from ..layers.fused_backbone import fuse_layers
from .method import Method, StockDetector


def build_method(cfg: CfgNode) -> Method:
    model = build_model(cfg).to(memory_format=torch.channels_last)
    fuse_layers(model)
    if isinstance(model, Method):
        return model
    return StockDetector(model, cfg.MODEL.META_ARCHITECTURE, cfg.INPUT.FORMAT)


def detector_config(cfg: CfgNode, method: Method) -> CfgNode:
    """The config of the plain detector inside a method."""
    plain = cfg.clone()
    plain.defrost()
    plain.MODEL.META_ARCHITECTURE = method.detector_architecture
    return plain


def _frozen(method: Method) -> nn.Module:
    return method.network.eval().requires_grad_(False)


def build_teacher(cfg: CfgNode, method: Method) -> nn.Module:
    """A frozen detector in eval mode. It is no part of the student, whose `train()` can't reach it."""
    return _frozen(build_method(detector_config(cfg, method)))


def build_detector(cfg: CfgNode) -> nn.Module:
    """The same, from the config of a method or of a plain detector."""
    method = build_method(cfg)
    is_plain = method.detector_architecture == cfg.MODEL.META_ARCHITECTURE
    return _frozen(method) if is_plain else build_teacher(cfg, method)
