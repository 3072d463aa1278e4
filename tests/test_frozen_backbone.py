"""Faster R-CNN, Deformable DETR and the papers' methods on a frozen DINOv2."""

from pathlib import Path

import pytest
import torch
from detectron2.engine import DefaultPredictor
from helpers import ROOT, TINY, assert_identical, finished, random_batch, snapshot

import daod
from daod import DaodError, load_config
from daod.config import as_overrides
from daod.data.images import read_image
from daod.methods import build_detector
from daod.methods.edges import ignoring_cut
from daod.modeling import DINOv2
from daod.structures import Labels

SMALL = {
    "MODEL.WEIGHTS": "",
    "MODEL.DINO.WIDTH": 64,
    "MODEL.DINO.DEPTH": 2,
    "MODEL.NECK.WIDTH": 16,
    "MODEL.NECK.OUT_CHANNELS": 16,
    "MODEL.DETR.NUM_CLASSES": 3,
    "MODEL.DETR.NUM_QUERIES": 8,
    "INPUT.VIEWS.SIZE": 56,
    "INPUT.VIEWS.SOURCE_COUNT": 4,
    "INPUT.VIEWS.TARGET_COUNT": 2,
    "SOLVER.TARGET_IMS_PER_BATCH": 2,
    "SOLVER.CHECKPOINT_PERIOD": 3,
    "SOLVER.STEPS": (),
    "MRT.STAGES.EPOCHS": (1, 1, 2),
    "MRT.THRESHOLD.START": 0.005,
    "MRT.THRESHOLD.MIN": 0.0,
    "MRT.RETRAIN.PERIOD": 1,
    "TEST.CPU_AMP": False,
}


def on_dinov2(method):
    def config(overrides=None):
        settings = TINY | SMALL | (overrides or {})
        return load_config(ROOT / f"configs/quick/{method}_dinov2.yaml", as_overrides(settings))

    return config


def test_rois_are_pooled_at_the_necks_true_strides():
    heads = build_detector(on_dinov2("soccer")()).roi_heads
    # Each cell holds its centre's x, so a box's mean is its own centre's.
    maps = {
        name: ((torch.arange(448 // stride) + 0.5) * stride).expand(1, 1, 448 // stride, -1)
        for name, stride in (("p3", 7), ("p4", 14))
    }
    boxes = torch.tensor([[[300, 20, 340, 60], [100, 100, 400, 400.0]]])
    assert heads.levels(boxes).tolist() == [[0, 1]]
    assert heads.pool(maps, boxes).mean((1, 2, 3)).tolist() == pytest.approx([320, 250])


def test_a_mask_hides_exactly_its_cells_from_the_neck():
    neck = build_detector(on_dinov2("soccer")()).neck
    features = torch.randn(1, neck.input_norm.num_features, 4, 5, requires_grad=True)
    cells = torch.rand(4, 5) < 0.5
    visible = cells.repeat_interleave(14, 0).repeat_interleave(14, 1)[None, None]
    maps = neck({"dino": features}, visible)
    assert [level.shape[2:] for level in maps.values()] == [(8, 10), (4, 5), (2, 3)]
    sum((level * torch.randn_like(level)).sum() for level in maps.values()).backward()
    assert_identical(features.grad[0].any(0), cells)


def test_a_pseudo_label_at_any_edge_of_its_view_is_ignored():
    boxes = torch.tensor(
        [[3, 20, 30, 40], [40, 1, 60, 20], [170, 20, 197, 40], [80, 80, 99, 105], [5, 50, 195, 70]]
    )
    labels = ignoring_cut(Labels.pad([boxes], [torch.zeros(5)]), torch.tensor([[100, 200]]))
    assert labels.boxes[labels.valid].tolist() == boxes[4:].tolist()
    assert labels.ignores(boxes.float()).tolist() == [[True, True, True, True, False]]


def test_a_resnets_levels_are_refused():
    with pytest.raises(DaodError, match=r"must be among \['p3', 'p4', 'p5'\], not \['p2'\]"):
        build_detector(on_dinov2("soccer")({"MODEL.RPN.IN_FEATURES": ["p2", "p3", "p4"]}))


def test_two_stages_propose_the_same_for_a_view_as_for_the_image_around_it():
    detector = build_detector(on_dinov2("mrt")())
    torch.nn.init.normal_(detector.first_stage.bbox_embed[-1].weight, std=0.1)
    _, large = detector.embed(random_batch([0], size=(112, 168)).images, torch.tensor([[112, 168]]))
    small = type(large).flatten(
        [level[..., :2, :2] for level in large.maps()[:1]], torch.tensor([[28, 28]]), (28, 28)
    )
    in_view, in_image = (detector.first_stage(pyramid)[1].boxes[0, 0] for pyramid in (small, large))
    torch.testing.assert_close(in_view * 28, in_image[[0, 1, 12, 13]] * torch.tensor([168, 112, 168, 112]))


@pytest.mark.parametrize("method", ["soccer", "mrt", "aldi"])
def test_each_view_is_encoded_once_and_a_run_resumes_exactly(run_config, method, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    encoded = []
    encode = DINOv2._map
    monkeypatch.setattr(DINOv2, "_map", lambda self, images: encoded.append(1) or encode(self, images))
    cfg = run_config({"DATASETS.TEST": ()}, base=on_dinov2(method))
    whole = finished(cfg)
    assert len(encoded) <= 4 + 2
    labels = whole.inputs[0].target.labels
    assert labels.valid.any() if method == "mrt" else labels.ignored.any()

    model = Path(cfg.OUTPUT_DIR, "model_final.pth")
    file = whole.domains.source[0].files[0]
    stock = DefaultPredictor(load_config(model.with_suffix(".yaml")))(read_image(file)[..., ::-1])
    assert stock["instances"].scores.tolist() == pytest.approx(
        daod.Predictor(model, 0)(file).scores, abs=1e-4
    )

    Path(cfg.OUTPUT_DIR, "checkpoint_0000004.pth").unlink()
    assert_identical(snapshot(finished(cfg, resume=True).student), snapshot(whole.student))


@pytest.mark.parametrize("method", ["soccer", "mrt"])
def test_the_detector_exports(run_config, method, tmp_path):
    shallow = {"MODEL.DINO.DEPTH": 1, "MODEL.DETR.ENCODER_LAYERS": 1, "MODEL.DETR.DECODER_LAYERS": 2}
    cfg = run_config(shallow | {"DATASETS.TEST": (), "SOLVER.BASE_LR": 0.02}, base=on_dinov2(method))
    finished(cfg)
    assert daod.export(Path(cfg.OUTPUT_DIR, "model_final.pth"), tmp_path / "model.onnx").agreement >= 0.9
