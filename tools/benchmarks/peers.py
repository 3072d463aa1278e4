"""Stock Detectron2 and transformers doing the same passes. Neither augments nor has discriminators."""

import copy
import importlib
from collections.abc import Callable
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from detectron2.solver import build_optimizer
from detectron2.utils.events import EventStorage
from torch import Tensor, nn
from torchvision.ops import box_convert

from daod.layers.boxes import far_corners
from daod.layers.precision import autocast
from daod.modeling.rcnn import stock_names
from daod.modeling.stock import as_examples
from daod.structures import Batch

from .workloads import CLASSES, as_if_trained


def stock_rcnn(cfg: CfgNode) -> nn.Module:
    """Detectron2's own Faster R-CNN with the config's settings and random weights."""
    cfg = cfg.clone()
    cfg.merge_from_list(["MODEL.META_ARCHITECTURE", "PaddedRCNN", "VIS_PERIOD", 0])
    model = build_model(stock_names(cfg))
    as_if_trained(model)
    return model


def transformers_detr(device: torch.device) -> nn.Module:
    """The Deformable DETR R50 of the transformers package, with random weights."""
    transformers = importlib.import_module("transformers")
    stages = transformers.ResNetConfig(out_features=["stage2", "stage3", "stage4"])
    config = transformers.DeformableDetrConfig(
        backbone_config=stages, num_labels=CLASSES, auxiliary_loss=True, dropout=0.0
    )
    with device:
        model = transformers.DeformableDetrForObjectDetection(config)
    for name, parameter in model.named_parameters():  # as in daod's configs
        parameter.requires_grad_(not any(part in name for part in (".embedder.", ".stages.0.")))
    return model.to(device)


def _step(
    student: nn.Module,
    optimizer: torch.optim.Optimizer,
    label: Callable[[nn.Module], object],
    losses: Callable[[], Tensor],
    dtype: torch.dtype | None,
) -> Callable[[], None]:
    """A mean teacher's step: `label(teacher)`, the student's `losses()`, the optimiser and the average."""
    teacher = copy.deepcopy(student).eval()
    device = next(student.parameters()).device

    def step() -> None:
        with torch.no_grad(), autocast(device, dtype):
            label(teacher)
        with EventStorage(), autocast(device, dtype):
            total = losses()
        optimizer.zero_grad()
        total.backward()
        optimizer.step()
        with torch.no_grad():
            torch._foreach_lerp_([*teacher.parameters()], [*student.parameters()], 0.001)

    return step


def rcnn_step(cfg: CfgNode, batch: Batch, dtype: torch.dtype | None) -> Callable[[], None]:
    """A teacher pass and four student passes, as SOCCER makes."""
    student = stock_rcnn(cfg).train()
    examples = as_examples(batch, cfg.INPUT.FORMAT)
    return _step(
        student,
        build_optimizer(cfg, student),
        lambda teacher: teacher(examples),
        lambda: torch.stack([loss for _ in range(4) for loss in student(examples).values()]).sum(),
        dtype,
    )


def detr_step(cfg: CfgNode, batch: Batch, dtype: torch.dtype | None) -> Callable[[], None]:
    """A teacher pass and two student passes, as MRT makes without its MAE."""
    student = transformers_detr(batch.images.device).train()
    pixels = batch.images.contiguous() / 255
    relative_boxes = box_convert(batch.labels.boxes / far_corners(batch.sizes), "xyxy", "cxcywh")
    rows = zip(relative_boxes, batch.labels.classes, batch.labels.valid, strict=True)
    labels: list[Any] = [
        {"boxes": boxes[valid], "class_labels": classes[valid]} for boxes, classes, valid in rows
    ]
    return _step(
        student,
        torch.optim.AdamW(student.parameters(), cfg.SOLVER.BASE_LR),
        lambda teacher: teacher(pixels),
        lambda: student(pixels, labels=labels).loss + student(pixels, labels=labels).loss,
        dtype,
    )
