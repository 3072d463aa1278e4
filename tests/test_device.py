"""A step on the meta device, where reading a value or mixing in a CPU tensor is an error.

So the step suits a GPU and never waits for it, given that the operators replaced here have CUDA kernels.
"""

from contextlib import nullcontext
from dataclasses import replace

import torch
from helpers import every_method, random_batch, step_inputs

from daod.data import Photometric
from daod.data.style import restyled
from daod.methods import build_detector, build_method

META = torch.device("meta")


def shapes_of_nms(boxes, scores, groups, valid, threshold, limit):
    return groups[:, :limit], valid[:, :limit]


def shapes_of_roi_align(maps, scales, boxes, levels, bins, *rule):
    cells = sum(level[:, :, :bins, :bins].mean((2, 3), keepdim=True) for level in maps)
    return cells.repeat_interleave(boxes.shape[1], 0).expand(-1, -1, bins, bins)


@every_method
def test_a_step_stays_on_its_device(base, monkeypatch):
    for module in ("modeling.rcnn.rpn", "modeling.rcnn.roi_heads", "methods.mrt.thresholds"):
        monkeypatch.setattr(f"daod.{module}.padded_nms", shapes_of_nms)
    monkeypatch.setattr("daod.modeling.detr.criterion.assign", lambda costs, valid: costs.argmin(-1))
    monkeypatch.setattr("daod.modeling.rcnn.roi_heads.pyramid_roi_align", shapes_of_roi_align)
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # meta has none
    cfg = base({"MODEL.DEVICE": "meta", "MODEL.RPN.BOUNDARY_THRESH": 0})
    model, augment = build_method(cfg), Photometric(0.5, (0.4, 0.4, 0.4, 0.1), 0.5, 0.5, (0.1, 2))
    source, target = (augment(random_batch([2, 0]).to(META)) for _ in range(2))
    source, teacher = restyled(source, target, 0.5), build_detector(cfg)
    target = replace(target, labels=model.pseudo_labels(teacher, target))
    losses = model(step_inputs(4, model.plan(8, 0)[-1], source, target, teacher))
    sum(losses.values()).backward()
    assert all(p.grad is not None and p.grad.is_meta for p in model.parameters() if p.requires_grad)
