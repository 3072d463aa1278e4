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
from helpers import assert_identical, tiny_config, write_coco

from daod import DaodError
from daod.checkpoint.weight_files import from_torchvision, read_weights
from daod.checkpoint.weights import configure, load_weights
from daod.engine import evaluate_model, train
from daod.engine.run import build_trainer
from daod.methods import build_method

RESNET = {"MODEL.RESNETS.NORM": "FrozenBN"}


@pytest.fixture(scope="module")
def resnet18():
    return torchvision.models.resnet18().state_dict()


def saved(content, path):
    torch.save(content, path)
    return str(path)


@pytest.mark.parametrize("depth", [18, 50])
def test_imagenet_weights_compute_what_torchvision_computes(depth, tmp_path):
    reference = torchvision.models.get_model(f"resnet{depth}")
    reference(torch.randn(2, 3, 32, 32))  # moves the norms' statistics off their defaults
    safetensors.torch.save_file(reference.state_dict(), tmp_path / "model.safetensors")
    weights = read_weights(str(tmp_path / "model.safetensors"))
    shape = {"MODEL.RESNETS.DEPTH": depth, "MODEL.RESNETS.RES2_OUT_CHANNELS": 64 if depth == 18 else 256}
    model = build_method(configure(tiny_config(RESNET | shape), ["a"], weights))
    load_weights(model, weights, ["a"])

    images = torch.randint(256, (1, 3, 32, 48), dtype=torch.uint8)
    actual = model.detector.backbone.bottom_up(model.detector.pixels(images, torch.tensor([[32, 48]])))[
        "res3"
    ]
    pixels = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])(images / 255)
    expected = torch.nn.Sequential(*list(reference.eval().children())[:6])(pixels)
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=1e-3)


def test_a_hub_name_loads_into_teacher_and_student(run_config, resnet18, tmp_path, monkeypatch):
    safetensors.torch.save_file(resnet18, tmp_path / "hub.safetensors")
    files = {("someone/resnet18", "model.safetensors"): str(tmp_path / "hub.safetensors")}
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *name: files[name])
    trainer = build_trainer(run_config(RESNET | {"MODEL.WEIGHTS": "someone/resnet18"}))
    for network in (trainer.teacher, trainer.student):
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


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda state: {"other.weight": torch.ones(1)}, "none of its tensors"),
        (
            lambda state: {k: v for k, v in state.items() if "layer2.1" not in k},
            "lacks backbone.bottom_up.res3.1",
        ),
        (lambda state: torchvision.models.resnet34().state_dict(), "has no res2.2"),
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
    state = build_method(tiny_config(plain)).state_dict()
    with caplog.at_level(logging.INFO):
        trainer = build_trainer(run_config({"MODEL.WEIGHTS": saved({"model": state}, tmp_path / "coco.pth")}))
    assert "Class heads start afresh for: ['red', 'green', 'blue']" in caplog.text
    for network in (trainer.teacher, trainer.student):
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
