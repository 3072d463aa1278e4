"""The optimiser."""

import math
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.solver import get_default_optimizer_params
from torch import nn

from .muon import Muon

# Layers whose rows are unrelated to each other, so that orthogonalising them makes no sense.
_NOT_HIDDEN = ("cls_score", "bbox_pred", "objectness_logits", "anchor_deltas", "class_embed", "query_embed")


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    """Detectron2's parameter groups, split further by SOLVER.LR_FACTORS and by Muon's two rules."""
    solver = cfg.SOLVER
    kinds = {}  # each parameter's factor on the rate, and whether Muon orthogonalises its update
    for name, parameter in model.named_parameters():
        path = name.split(".")
        factor = math.prod(factor for module, factor in solver.LR_FACTORS if module in path)
        is_hidden = parameter.dim() > 1 and not any(module in path for module in _NOT_HIDDEN)
        kinds[parameter] = factor, is_hidden and solver.OPTIMIZER == "Muon"

    groups: list[dict[str, Any]] = []
    for group in get_default_optimizer_params(
        model,
        base_lr=solver.BASE_LR,
        weight_decay=solver.WEIGHT_DECAY,
        weight_decay_norm=solver.WEIGHT_DECAY_NORM,
        bias_lr_factor=solver.BIAS_LR_FACTOR,
        weight_decay_bias=solver.WEIGHT_DECAY_BIAS,
    ):
        for factor, hidden in sorted({kinds[parameter] for parameter in group["params"]}):
            members = [parameter for parameter in group["params"] if kinds[parameter] == (factor, hidden)]
            groups.append(group | {"params": members, "lr": group["lr"] * factor, "hidden": hidden})
    if solver.OPTIMIZER == "SGD":
        return torch.optim.SGD(groups, momentum=solver.MOMENTUM, nesterov=solver.NESTEROV, foreach=True)
    adaptive = Muon if solver.OPTIMIZER == "Muon" else torch.optim.AdamW
    return adaptive(groups, betas=(solver.MOMENTUM, 0.999), fused=True)
