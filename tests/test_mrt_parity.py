"""Our model against the outputs of the MRT authors' model on the same weights."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import SHARED, assert_identical, needs_shared, step_inputs
from torchvision.ops import box_convert

from daod import load_config
from daod.checkpoint.weight_files import read_weights
from daod.checkpoint.weights import load_weights
from daod.cli import main
from daod.data.images import read_image
from daod.methods import Stage, build_method
from daod.methods.mrt.thresholds import Thresholds
from daod.modeling.detr.transformer import set_dropout
from daod.structures import Batch, Labels

pytestmark = needs_shared("mrt-parity")
ROWS = [f"row{number}" for number in range(9)]
CLOSE = {"atol": 1e-3, "rtol": 0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parity")
    subprocess.run([sys.executable, SHARED / "mrt-parity/make_inputs.py", folder], check=True)
    return folder


@pytest.fixture(scope="module")
def expected():
    return {
        key: torch.from_numpy(value) for key, value in np.load(SHARED / "mrt-parity/expected.npz").items()
    }


@pytest.fixture(scope="module")
def model(folder):
    main(
        [
            "import-mrt",
            str(folder / "checkpoint.pth"),
            "--output",
            str(folder / "all.pth"),
            "--classes",
            *ROWS,
        ]
    )
    model = build_method(load_config(folder / "all.yaml")).requires_grad_(False)
    load_weights(model, read_weights(str(folder / "all.pth")), ROWS, whole=True)
    set_dropout(model, 0.0)
    return model


@pytest.fixture(scope="module")
def batch(folder, expected):
    images, sizes = torch.zeros(2, 3, 360, 640, dtype=torch.uint8), torch.tensor([[360, 640], [300, 500]])
    boxes, classes = [], []
    for row, (name, (height, width)) in enumerate(zip("ab", sizes.tolist(), strict=True)):
        images[row, :, :height, :width] = torch.from_numpy(read_image(folder / f"{name}.png")).permute(
            2, 0, 1
        )
        scale = torch.tensor([width, height] * 2)
        boxes.append(box_convert(expected[f"{name}_label_boxes"], "cxcywh", "xyxy") * scale)
        classes.append(expected[f"{name}_label_classes"])
    batch = Batch(images, sizes, torch.zeros(2, dtype=torch.int32), Labels.pad(boxes, classes))
    return replace(batch, mean_boxes=batch.labels.valid.sum().expand(2) / 2)


def test_logits_and_boxes(model, batch, expected):
    predictions = model.detector.predict(batch.images, batch.sizes)
    torch.testing.assert_close(predictions.logits, expected["logits"], **CLOSE)
    torch.testing.assert_close(predictions.boxes, expected["boxes"], **CLOSE)


def test_losses(model, batch, expected):
    losses = model.losses(step_inputs(0, Stage("test", 0), batch))
    for name, weight in (("loss_class", 2), ("loss_l1", 5), ("loss_giou", 2)):
        assert losses[name].item() / weight == pytest.approx(expected[name].item(), abs=1e-3)
    assert sum(losses.values()).item() == pytest.approx(expected["loss"].item(), abs=1e-3)


def test_pseudo_labels(model, batch, expected):
    thresholds = Thresholds(9, expected["threshold"].item(), 0.9, 0.5, 0, 1)
    labels = thresholds.select(*model.detector.detect(batch.images, batch.sizes), nms_iou=0.7)
    for row, name in enumerate("ab"):
        boxes = labels.boxes[row, labels.valid[row]] / batch.sizes[row].flip(0).repeat(2)
        assert len(boxes) > 0
        torch.testing.assert_close(
            box_convert(boxes, "xyxy", "cxcywh"), expected[f"{name}_pseudo_boxes"], **CLOSE
        )
        assert labels.classes[row, labels.valid[row]].tolist() == expected[f"{name}_pseudo_classes"].tolist()


def test_inference_on_mixed_sizes_gives_the_best_pairs(model, batch, expected):
    inputs = [
        {"image": batch.images[0]},
        {"image": batch.images[1, :, :300, :500], "height": 600, "width": 1000},
    ]
    found = model.detector.inference(inputs)[1]["instances"]
    best = expected["logits"][-1, 1].sigmoid().flatten().topk(100)
    torch.testing.assert_close(found.scores, best.values, **CLOSE)
    box = box_convert(expected["boxes"][-1, 1, best.indices[0] // 9], "cxcywh", "xyxy").clamp(0, 1)
    torch.testing.assert_close(
        found.pred_boxes.tensor[0], box * torch.tensor([1000, 600] * 2), atol=0.1, rtol=0
    )
    assert found.pred_classes[0] == best.indices[0] % 9


def test_the_import_names_and_orders_the_classes(folder, capsys):
    command = ["import-mrt", str(folder / "checkpoint.pth"), "--output", str(folder / "named.pth")]
    main(command)
    saved, released = torch.load(folder / "named.pth"), torch.load(folder / "checkpoint.pth")
    assert saved["classes"] == ["person", "rider", "car", "truck", "bus", "train", "motorcycle", "bicycle"]
    assert_identical(
        saved["model"]["class_embed.bias"], released["class_embed.0.bias"][[1, 4, 2, 5, 8, 3, 6, 7]]
    )
    for bad, message in (
        (command, "exists"),
        ([*command[:3], str(folder / "x.pth"), "--classes", "car"], "9 class rows"),
        (["import-mrt", command[3], "--output", str(folder / "x.pth")], "not a checkpoint in the layout"),
    ):
        with pytest.raises(SystemExit):
            main(bad)
        assert message in capsys.readouterr().err
