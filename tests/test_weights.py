import json
import logging
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torchvision
from detectron2.modeling.meta_arch.retinanet import RetinaNetHead
from helpers import ROOT, assert_identical, tiny_config, tiny_mrt, write_coco

from daod import DaodError, load_config
from daod.checkpoint.outside import from_torchvision
from daod.checkpoint.settings import configure
from daod.checkpoint.weight_files import Weights, read_weights
from daod.checkpoint.weights import load_weights
from daod.engine import evaluate_model, train
from daod.engine.run import build_trainer
from daod.methods import build_detector

RESNET = {"MODEL.RESNETS.NORM": "FrozenBN"}


@pytest.fixture(scope="module")
def resnet18():
    return torchvision.models.resnet18().state_dict()


def saved(content, path):
    torch.save(content, path)
    return str(path)


@pytest.mark.parametrize("name", ["resnet18", "resnet34", "resnet50", "resnext50_32x4d"])
def test_imagenet_weights_set_the_architecture_and_compute_what_torchvision_computes(name, tmp_path):
    reference = torchvision.models.get_model(name)
    reference(torch.randn(2, 3, 32, 32))  # moves the norms' statistics off their defaults
    safetensors.torch.save_file(reference.state_dict(), tmp_path / "model.safetensors")
    weights = read_weights(str(tmp_path / "model.safetensors"))
    model = build_detector(configure(tiny_config(RESNET), ["a"], weights))
    load_weights(model, weights, ["a"])

    images = torch.randint(256, (1, 3, 32, 48), dtype=torch.uint8)
    actual = model.backbone.bottom_up(model.pixels(images, torch.tensor([[32, 48]])))["res3"]
    pixels = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])(images / 255)
    expected = torch.nn.Sequential(*list(reference.eval().children())[:6])(pixels)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)


def test_a_hub_name_loads_into_teacher_and_student(run_config, resnet18, tmp_path, monkeypatch):
    safetensors.torch.save_file(resnet18, tmp_path / "hub.safetensors")
    files = {("someone/resnet18", "model.safetensors"): str(tmp_path / "hub.safetensors")}
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *name: files[name])
    trainer = build_trainer(run_config(RESNET | {"MODEL.WEIGHTS": "someone/resnet18"}))
    for network in (trainer.teacher, trainer.student.detector):
        assert_identical(network.backbone.bottom_up.res3[1].conv2.weight, resnet18["layer2.1.conv2.weight"])
    with pytest.raises(DaodError, match="cannot download someone/else"):
        read_weights("someone/else")


def test_the_zoos_caffe2_layout_loads(run_config, resnet18, tmp_path, monkeypatch):
    blobs = {"fc1000_w": torch.zeros(2).numpy(), "conv1_b": torch.zeros(64).numpy()}
    branches = {"conv1": "branch2a", "conv2": "branch2b", "shortcut": "branch1"}
    for key, tensor in from_torchvision(resnet18).items():
        *layer, kind = key.replace(".norm", "").split(".")
        name = "conv1" if layer[0] == "stem" else f"{layer[0]}_{layer[1]}_{branches[layer[2]]}"
        if ".norm." not in key:
            blobs[f"{name}_w"] = tensor.numpy()
        elif kind in ("weight", "bias"):
            blobs[f"{'res_' * (name == 'conv1')}{name}_bn_{'s' if kind == 'weight' else 'b'}"] = (
                tensor.numpy() + 1
            )
    (tmp_path / "R-18.pkl").write_bytes(pickle.dumps(blobs, protocol=2))
    monkeypatch.setattr(
        "daod.checkpoint.weight_files.PathManager.get_local_path", lambda name: tmp_path / "R-18.pkl"
    )
    trainer = build_trainer(
        run_config(RESNET | {"MODEL.WEIGHTS": "detectron2://ImageNetPretrained/MSRA/R-18.pkl"})
    )
    shortcut = trainer.student.detector.backbone.bottom_up.res3[0].shortcut
    assert_identical(shortcut.weight, resnet18["layer2.0.downsample.0.weight"])
    assert (shortcut.norm.weight == 2).all() and trainer.cfg.MODEL.PIXEL_STD == [1, 1, 1]

    # The content tells, under any name and also after a conversion.
    msra = read_weights(str((tmp_path / "R-18.pkl").rename(tmp_path / "backbone.bin")))
    assert msra.settings["MODEL.PIXEL_MEAN"] == trainer.cfg.MODEL.PIXEL_MEAN == [102.9801, 115.9465, 122.7717]
    assert read_weights(saved({"model": msra.tensors}, tmp_path / "converted.pkl")).settings == msra.settings
    assert read_weights(saved(resnet18, tmp_path / "MSRA.pth")).settings["INPUT.FORMAT"] == "RGB"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state: {"other.weight": torch.ones(1)}, "none of its tensors"),
        (
            lambda state: {k: v for k, v in state.items() if "layer2.1" not in k},
            "lacks backbone.bottom_up.res3.1",
        ),
        (lambda state: state | {"layer1.2.conv1.weight": state["layer1.1.conv1.weight"]}, "has no res2.2"),
        (lambda state: state | {"layer2.0.se.fc1.weight": torch.ones(8, 128)}, "has no res3.0.se.fc1"),
        (lambda state: state | {"layer1.0.conv1.bias": torch.ones(64)}, "has no res2.0.conv1.bias"),
        (lambda state: state | {"attention_pool.weight": torch.ones(1)}, "has no attention_pool"),
        (lambda state: state | {"conv1.weight": torch.ones(64, 1, 7, 7)}, r"is \(64, 1, 7, 7\)"),
        (lambda state: state | {"bn1.bias": torch.full((64,), torch.nan)}, "not finite"),
    ],
)
def test_weights_that_do_not_fit_are_an_error(run_config, resnet18, tmp_path, spoil, message):
    with pytest.raises(DaodError, match=message):
        build_trainer(run_config(RESNET | {"MODEL.WEIGHTS": saved(spoil(resnet18), tmp_path / "bad.pth")}))


@pytest.mark.parametrize("suffix", [".pth", ".pkl"])
def test_weight_files_cannot_run_code(tmp_path, suffix):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / f"w{suffix}").write_bytes(pickle.dumps({"model": Payload()}, protocol=2))
    with pytest.raises(DaodError, match="more than tensors"):
        read_weights(str(tmp_path / f"w{suffix}"))
    assert not (tmp_path / "ran").exists()


def test_a_detector_with_another_class_count_loads_but_for_its_class_heads(run_config, tmp_path, caplog):
    plain = {"MODEL.META_ARCHITECTURE": "GeneralizedRCNN", "MODEL.ROI_HEADS.NUM_CLASSES": 80}
    state = build_detector(tiny_config(plain)).state_dict()
    with caplog.at_level(logging.INFO):
        trainer = build_trainer(run_config({"MODEL.WEIGHTS": saved({"model": state}, tmp_path / "coco.pth")}))
    assert "Class heads start afresh for: ['red', 'green', 'blue']" in caplog.text
    for network in (trainer.teacher, trainer.student.detector):
        assert all(
            torch.equal(network.state_dict()[k], v) for k, v in state.items() if "box_predictor" not in k
        )
        assert network.roi_heads.box_predictor.cls_score.out_features == 4


def test_class_heads_follow_class_names(run_config, tmp_path):
    first = run_config()
    train(first)
    path = Path(first.OUTPUT_DIR, "model_final.pth")
    source = write_coco(tmp_path / "other", seed=7, categories={1: "Blue", 2: "white", 3: "red"})
    second = build_trainer(run_config({"MODEL.WEIGHTS": str(path), "DATASETS.TRAIN": (str(source),)}))
    old, new = torch.load(path)["model"], second.student.state_dict()
    scores, boxes = (f"roi_heads.box_predictor.{name}.weight" for name in ("cls_score", "bbox_pred"))
    assert_identical(new[scores][[0, 2, 3]], old[scores][[2, 0, 3]])
    assert_identical(new[boxes][:4], old[boxes][8:])
    assert not torch.equal(new[scores][1], old[scores][1])


def test_a_given_depth_that_the_weights_lack_is_an_error(run_config, resnet18, tmp_path):
    settings = {"MODEL.WEIGHTS": saved(resnet18, tmp_path / "r18.pth"), "MODEL.RESNETS.DEPTH": 50}
    with pytest.raises(DaodError, match=r"it is a ResNet-18, but MODEL\.RESNETS\.DEPTH is given as 50"):
        build_trainer(run_config(RESNET | settings))


def test_the_widths_follow_a_detectron2_detector_whose_mask_head_is_left(run_config, tmp_path):
    state = build_detector(
        tiny_config({"MODEL.ROI_BOX_HEAD.FC_DIM": 24, "MODEL.ROI_BOX_HEAD.NUM_FC": 3})
    ).state_dict()
    state["roi_heads.mask_head.predictor.weight"] = torch.ones(3, 8, 1, 1)
    trainer = build_trainer(run_config({"MODEL.WEIGHTS": saved({"model": state}, tmp_path / "d2.pth")}))
    assert_identical(trainer.teacher.roi_heads.box_head.fc3.weight, state["roi_heads.box_head.fc3.weight"])


def test_a_backbone_of_any_kind_loads_whole_or_not_at_all():
    body = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    body.token = torch.nn.Parameter(torch.zeros(2))
    detector = torch.nn.ModuleDict({"backbone": body, "head": torch.nn.Linear(2, 1)})
    tensors = {key: tensor + 1 for key, tensor in body.state_dict().items()}
    assert not load_weights(detector, Weights("all", tensors), ["a"])
    assert_identical(dict(body.state_dict()), tensors)
    del tensors["token"]
    with pytest.raises(DaodError, match=r"lacks backbone\.token$"):
        load_weights(detector, Weights("most", tensors), ["a"])


def moved_to(classes, overrides, base=tiny_config, more=None):
    """A detector of the classes a, b and c, and one of `classes` that has been given its weights."""
    old = build_detector(configure(base(overrides), "abc", None))
    for name, parameter in old.named_parameters():
        if "cls_score" in name or "class_embed" in name:
            parameter.normal_(std=0.05)
    new = build_detector(configure(base(overrides | (more or {})), classes, None))
    load_weights(new, Weights("old", old.state_dict(), classes=list("abc")), classes)
    return old, new


def test_a_retinanets_scores_follow_their_class_names(caplog):
    settings = {"MODEL.META_ARCHITECTURE": "RetinaNet", "MODEL.RETINANET.IN_FEATURES": ["p2", "p3"]}
    detectors = moved_to("cxab", settings | {"MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS": [[0.5, 2.0]]})
    maps = list(torch.randn(2, 1, 32, 3, 3))
    heads = [next(m for m in detector.modules() if isinstance(m, RetinaNetHead)) for detector in detectors]
    old, new = (head(maps)[0][0].unflatten(1, (2, -1)) for head in heads)  # [1, anchors, classes, 3, 3]
    torch.testing.assert_close(new[:, :, [2, 3, 0]], old)
    assert "start afresh for: ['x']" in caplog.text


def test_new_classes_leave_the_trained_ones_their_scores():
    features = torch.randn(5, 128)
    old, new = (d.roi_heads.box_predictor(features)[0].softmax(1) for d in moved_to("bxayc", {}))
    torch.testing.assert_close(new[:, [2, 0, 4]], old[:, :3])
    assert new[:, [1, 3]].max() < 0.01


def test_detr_keeps_its_rows_and_its_queries_when_it_gains_some():
    old, new = moved_to("ca", {}, tiny_mrt, {"MODEL.DETR.NUM_QUERIES": 20})
    assert_identical(new.class_embed.weight, old.class_embed.weight[[2, 0]])
    assert_identical(new.query_embed.weight[:12], old.query_embed.weight)


def test_the_users_own_config_file_wins_over_a_model_and_a_saved_one_does_not(tmp_path):
    weights = Weights("model", {}, config={"MODEL.FPN.OUT_CHANNELS": 8, "MODEL.ROI_BOX_HEAD.FC_DIM": 8})
    (tmp_path / "base.yaml").write_text(
        f"_BASE_: {ROOT}/configs/quick/rcnn.yaml\nMODEL:\n  FPN:\n    OUT_CHANNELS: 48\n"
    )
    (tmp_path / "own.yaml").write_text("_BASE_: base.yaml")
    (tmp_path / "saved.yaml").write_text(load_config(tmp_path / "own.yaml").dump())
    for name in ("own", "saved"):
        model = configure(load_config(tmp_path / f"{name}.yaml"), ["a"], weights).MODEL
        assert (model.FPN.OUT_CHANNELS, model.ROI_BOX_HEAD.FC_DIM) == (48, 8)


STOCK_PREDICTOR = """
import json, sys, numpy, PIL.Image
from detectron2.config import get_cfg
from detectron2.engine import DefaultPredictor
cfg = get_cfg()
cfg.merge_from_file(sys.argv[1])
predictor = DefaultPredictor(cfg)
assert type(predictor.model).__name__ == "GeneralizedRCNN" and "daod" not in sys.modules
found = [predictor(numpy.asarray(PIL.Image.open(file))[..., ::-1])["instances"] for file in sys.argv[2:]]
print(json.dumps([box for image in found for box in image.pred_boxes.tensor.tolist()]))
"""


def test_stock_detectron2_gives_the_boxes_that_evaluation_saw(run_config, datasets):
    cfg = run_config(
        {
            "MODEL.PIXEL_MEAN": [90.0, 120.0, 150.0],
            "MODEL.BACKBONE.NAME": "build_resnet_fpn_backbone",
            "MODEL.RESNETS.OUT_FEATURES": ["res2", "res3", "res4", "res5"],
            "MODEL.FPN.OUT_CHANNELS": 16,
        }
    )
    train(cfg)
    output, images = (
        Path(cfg.OUTPUT_DIR),
        sorted(Path(datasets["DATASETS.TEST"][0]).with_suffix("").iterdir()),
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", STOCK_PREDICTOR, output / "model_final.yaml", *images]
    )
    seen = json.loads((output / "inference/val_teacher_detections.json").read_text())
    expected = torch.tensor([found["bbox"] for found in seen]).view(-1, 2, 2).cumsum(1).flatten(1)
    assert len(expected) == 36
    torch.testing.assert_close(
        torch.tensor(json.loads(printed.splitlines()[-1])), expected, atol=1e-3, rtol=0
    )


def test_eval_only_repeats_the_last_figure(run_config):
    cfg = run_config({"SOLVER.MAX_ITER": 30, "SOLVER.BASE_LR": 0.01, "TEACHER.BURN_IN": 0.9})
    scores = train(cfg)
    assert scores["teacher"]["val"].metrics["AP50"] > 0
    assert evaluate_model(cfg, resume=True) == scores
    only_model = {
        "MODEL.WEIGHTS": f"{cfg.OUTPUT_DIR}/model_final.pth",
        "DATASETS.TRAIN": (),
        "DATASETS.TARGET": (),
    }
    assert evaluate_model(run_config(only_model | {"MODEL.ANCHOR_GENERATOR.SIZES": [[8], [9]]})) == scores


def test_eval_only_refuses_a_bare_backbone(run_config, resnet18, tmp_path):
    with pytest.raises(DaodError, match="lacks"):
        evaluate_model(run_config(RESNET | {"MODEL.WEIGHTS": saved(resnet18, tmp_path / "r18.pth")}))


def test_a_newer_format_is_refused(tmp_path):
    with pytest.raises(DaodError, match="newer daod"):
        read_weights(saved({"format_version": 99}, tmp_path / "model.pth"))
