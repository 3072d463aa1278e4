"""The optimiser."""

import math
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.solver import get_default_optimizer_params
from torch import nn


def build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    """Detectron2's parameter groups, split further by SOLVER.LR_FACTORS."""
    solver = cfg.SOLVER
    factors = {
        parameter: math.prod(factor for module, factor in solver.LR_FACTORS if module in name.split("."))
        for name, parameter in model.named_parameters()
    }
    groups: list[dict[str, Any]] = []
    for group in get_default_optimizer_params(
        model,
        base_lr=solver.BASE_LR,
        weight_decay=solver.WEIGHT_DECAY,
        weight_decay_norm=solver.WEIGHT_DECAY_NORM,
        bias_lr_factor=solver.BIAS_LR_FACTOR,
        weight_decay_bias=solver.WEIGHT_DECAY_BIAS,
    ):
        for factor in sorted({factors[parameter] for parameter in group["params"]}):
            members = [parameter for parameter in group["params"] if factors[parameter] == factor]
            groups.append(group | {"params": members, "lr": group["lr"] * factor})
    if solver.OPTIMIZER == "AdamW":
        return torch.optim.AdamW(groups, betas=(solver.MOMENTUM, 0.999), fused=True)
    return torch.optim.SGD(groups, momentum=solver.MOMENTUM, nesterov=solver.NESTEROV, foreach=True)
