"""Released files must open in every later release.

If a test here fails, a name, a shape or the optimiser's order has changed: raise FORMAT_VERSION and add a
tested migration before updating the figure.
"""

import zlib
from pathlib import Path

import pytest
import torch
from helpers import ROOT

from daod import load_config
from daod.engine import train
from daod.engine.optimizer import build_optimizer
from daod.methods import build_method


@pytest.mark.parametrize(("method", "checksum"), [("soccer", 2526764705), ("mrt", 3878356031)])
def test_tensor_layout_of_version_1(method, checksum):
    cfg = load_config(ROOT / f"configs/base/{method}.yaml", ["MODEL.DEVICE", "cpu"])
    model = build_method(cfg)
    names = {parameter: name for name, parameter in model.named_parameters()}
    groups = [[names[p] for p in group["params"]] for group in build_optimizer(cfg, model).param_groups]
    tensors = sorted((key, list(tensor.shape)) for key, tensor in model.state_dict().items())
    assert zlib.crc32(repr((tensors, groups)).encode()) == checksum


def test_file_layout_of_version_1(run_config):
    cfg = run_config({"SOLVER.MAX_ITER": 1})
    train(cfg)
    model, checkpoint = (
        torch.load(Path(cfg.OUTPUT_DIR, name), weights_only=True)
        for name in ("model_final.pth", "checkpoint_0000001.pth")
    )
    assert set(model) == {"format_version", "model", "config", "classes", "role"}
    assert set(checkpoint) - set(model) == {"iteration", "planned_steps", "student", "optimizer", "scaler"}
    assert (model["format_version"], model["classes"], model["role"]) == (
        1,
        ["red", "green", "blue"],
        "teacher",
    )
