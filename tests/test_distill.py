"""`daod distill`: the teacher's labels, the alignment, and the student's file."""

import json
import shutil
import signal
from pathlib import Path

import graph_emulation
import miniature
import numpy as np
import pytest
import torch
import yaml
from detectron2.config import get_cfg
from detectron2.modeling import build_model
from helpers import ROOT, assert_identical, logged, tiny_dense, write_coco
from PIL import Image
from torch.nn import functional as F

import daod
from daod import DaodError, load_config
from daod.cli import main
from daod.config import as_overrides, lookup
from daod.data import StepBatches, load_domains
from daod.data.views import ViewStream
from daod.engine import Trainer, train
from daod.engine.run import build_trainer
from daod.errors import Stopped
from daod.methods import build_detector
from daod.methods.distillation.features import DinoFeatures

SMALL = {
    "MODEL.WEIGHTS": "",
    "MODEL.DEVICE": "cpu",
    "MODEL.BACKBONE.FREEZE_AT": 0,
    "MODEL.RESNETS.NORM": "GN",
    "MODEL.DENSE.WIDTH": 16,
    "MODEL.FPN.OUT_CHANNELS": 16,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 16,
    "INPUT.MIN_SIZE_TEST": 48,
    "DATALOADER.NUM_WORKERS": 0,
    "SOLVER.MAX_ITER": 2,
    "TEST.CPU_AMP": False,
    "TEST.REPORT": False,
    "VIS_PERIOD": 0,
}
SHALLOW = {"MODEL.RESNETS.OUT_FEATURES": ["res2", "res3"]}


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    root = tmp_path_factory.mktemp("sets")
    write_coco(root / "target", 24, seed=1)
    return {
        "source": write_coco(root / "source", 24),
        "target": root / "target",
        "val": write_coco(root / "val", 12, seed=2),
    }


@pytest.fixture(scope="module")
def teacher(sets, tmp_path_factory):
    """A dense detector on a random DINOv2, which has learnt the source."""
    output = tmp_path_factory.mktemp("teacher")
    settings = {"DATASETS.TRAIN": str(sets["source"]), "OUTPUT_DIR": str(output), "TEACHER.BURN_IN": 1.0}
    settings |= {"SOLVER.MAX_ITER": 150, "SOLVER.BASE_LR": 0.02, "INPUT.VIEWS.SOURCE_COUNT": 100}
    train(tiny_dense(settings | {"INPUT.VIEWS.SHRINK_PROB": 0.0}))
    return output / "model_final.pth"


@pytest.fixture
def distill(teacher, sets, tmp_path):
    """Runs a tiny distillation without a source."""

    def run(settings=None, output="out", **arguments):
        arguments = {"model": teacher, "target": sets["target"]} | arguments
        shape = {} if arguments.get("student") == "rcnn" else SHALLOW
        overrides = as_overrides(SMALL | shape | (settings or {}))
        return daod.distill(output=tmp_path / output, overrides=overrides, **arguments)

    return run


def last_checkpoint(result):
    return torch.load(max(result.model.parent.glob("checkpoint_*")))


def test_a_student_learns_from_the_teacher_alone_and_its_file_stands_alone(teacher, sets, tmp_path, capsys):
    copy = shutil.copy(teacher, tmp_path / "teacher.pth")
    output = tmp_path / "out"
    settings = SMALL | SHALLOW | {"SOLVER.MAX_ITER": 80, "SOLVER.BASE_LR": 0.01, "TEST.REPORT": True}
    flags = ["--target", sets["target"], "--val", sets["val"], "--output", output]
    main(list(map(str, ["distill", copy, *flags, *as_overrides(settings)])))
    Path(copy).unlink()

    student = output / "model_final.pth"
    own, teachers = (daod.evaluate(model, sets["val"]).metrics["AP50"] for model in (student, teacher))
    assert own > 50
    assert f"{own:.1f} for the student, {teachers:.1f} for the teacher" in capsys.readouterr().out
    assert f"{own:.1f}" in (output / "report.html").read_text()
    misfits = [line["loss_alignment"] for line in logged(output) if "loss_alignment" in line]
    assert misfits[-1] < 0.8 * misfits[0]

    saved = torch.load(student)
    assert {key.partition(".")[0] for key in saved["model"]} == {"backbone", "head"}
    assert not any("blocks" in key for key in torch.load(max(output.glob("checkpoint_*")))["student"])
    assert saved["source_statistics"] == torch.load(teacher)["source_statistics"]
    assert daod.export(student, tmp_path / "student.onnx").agreement > 0.9


def test_the_labels_are_the_teachers_predictions_of_the_chosen_classes(distill, teacher, sets):
    result = distill({"DISTILL.PSEUDO_THRESHOLD": 0.4}, classes=["BLUE", "red"], source=sets["source"])
    (labels,) = last_checkpoint(result)["hooks"]["TargetLabels"]["detections"]

    flags = ["--threshold", "0.4", "--output", str(result.model.parent / "found")]
    main(["predict", str(teacher), str(sets["target"]), *flags])
    found = json.loads((result.model.parent / "found/predictions.json").read_text())
    names = {category["id"]: category["name"] for category in found["categories"]}
    for number, name in enumerate(["blue", "red"]):
        expected = [box["bbox"] for box in found["annotations"] if names[box["category_id"]] == name]
        expected = np.reshape(expected, (-1, 2, 2)).cumsum(1).reshape(-1, 4)
        own = labels[labels[:, 1] == number, 3:7].numpy()
        assert len(own) == pytest.approx(len(expected), abs=1) and len(own) > 5
        distances = np.abs(own[:, None] - expected).max(2).min(1)
        assert np.median(distances) < 0.2  # the teacher's cached features have 8 bits
    assert set(labels[:, 1].tolist()) == {0, 1}


def test_any_model_can_teach_and_only_a_dinov2_is_aligned_with(distill, model_file, datasets):
    result = distill({"DISTILL.PSEUDO_THRESHOLD": 0.0}, model=model_file, target=datasets["DATASETS.TARGET"])
    has_dinov2 = "backbone.cls_token" in torch.load(model_file)["model"]
    assert ("loss_alignment" in logged(result.model.parent)[-1]) == has_dinov2


def test_a_faster_rcnn_student_is_a_stock_detectron2_model(distill, sets):
    result = distill(student="rcnn", source=sets["source"])
    cfg = get_cfg()
    cfg.merge_from_file(str(result.model.with_suffix(".yaml")))
    model = build_model(cfg)
    assert type(model).__name__ == "GeneralizedRCNN"
    model.load_state_dict(torch.load(result.model)["model"], strict=True)
    assert "loss_alignment" in logged(result.model.parent)[-1]


def test_the_same_command_resumes_exactly_and_only_with_the_same_teacher(
    distill, teacher, sets, tmp_path, monkeypatch
):
    settings = {"SOLVER.MAX_ITER": 3, "INPUT.VIEWS.SIZE": 128, "MODEL.RESNETS.NORM": "BN"}
    settings |= {"SOLVER.IMS_PER_BATCH": 1, "SOLVER.TARGET_IMS_PER_BATCH": 1}
    whole = distill(settings, "whole", source=sets["source"])
    assert "Stage 'small views': steps 0 to 1" in (tmp_path / "whole/log.txt").read_text()

    run_step = Trainer.run_step
    monkeypatch.setattr(
        Trainer, "run_step", lambda self: (signal.raise_signal(signal.SIGTERM), run_step(self))
    )
    for _ in range(3):
        with pytest.raises(Stopped):
            distill(settings, source=sets["source"])
    with pytest.raises(DaodError, match="has another teacher"):
        distill(settings, model=whole.model, source=sets["source"])
    resumed = distill(settings, model=shutil.copy(teacher, tmp_path), source=sets["source"])
    assert_identical(last_checkpoint(resumed)["student"], last_checkpoint(whole)["student"])
    assert (tmp_path / "out/log.txt").read_text().count("has labelled the target") == 1


def test_images_whose_labels_the_teacher_saw_cannot_test_the_student(distill, sets):
    with pytest.raises(DaodError, match=r"24 of 24 test images are also in the labelled training data of"):
        distill(val=sets["source"])
    student = distill().model
    with pytest.raises(DaodError, match="24 of 24 test images"):
        daod.evaluate(student, sets["source"])


@pytest.mark.parametrize(
    ("largest", "given", "expected"),
    [
        (0.3, {}, {"INPUT.MIN_SIZE_TEST": 432, "INPUT.VIEWS.SIZE": 288, "TEST.DETECTIONS_PER_IMAGE": 400}),
        (0.9, {}, {"INPUT.MAX_SIZE_TEST": 864, "INPUT.VIEWS.SIZE": 448, "SOLVER.TARGET_IMS_PER_BATCH": 4}),
        (0.3, {"INPUT.MIN_SIZE_TEST": 140}, {"INPUT.MAX_SIZE_TEST": 280, "INPUT.VIEWS.SIZE": 160}),
    ],
)
def test_without_a_source_the_plan_follows_the_teachers_file(
    teacher, sets, tmp_path, monkeypatch, largest, given, expected
):
    content = torch.load(teacher)
    config = yaml.safe_load(content["config"])
    config["INPUT"] |= {"MIN_SIZE_TEST": 560, "MAX_SIZE_TEST": 1120}
    config["TEST"]["DETECTIONS_PER_IMAGE"] = 400
    content["source_statistics"] = {"red": {"boxes_per_image": 1.0, "sizes": [largest]}}
    torch.save(content | {"config": yaml.dump(config)}, tmp_path / "teacher.pth")

    def check(cfg, *_):
        assert {key: lookup(cfg, key) for key in expected} == expected
        raise Stopped("planned", signal.SIGTERM)

    monkeypatch.setattr("daod.recipes.distill.train_planned", check)
    overrides = as_overrides({"MODEL.WEIGHTS": "", "MODEL.DEVICE": "cpu"} | given)
    with pytest.raises(Stopped):
        daod.distill(tmp_path / "teacher.pth", sets["target"], tmp_path / "out", overrides=overrides)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "absent.pth"}, "absent.pth"),
        ({"target": []}, "needs a trained model and a target"),
        ({"student": "yolo"}, "must be one of dense, rcnn"),
        ({"classes": ["red", "pink"]}, "cannot label pink"),
        ({"rename": {"red": "pink"}}, "cannot label pink"),
        ({"settings": {"DISTILL.PSEUDO_THRESHOLD": 1.0}}, "finds nothing in the target"),
        ({"settings": {"DISTILL.SMALL_VIEWS": 2}}, "must be between 0 and 1"),
    ],
)
def test_mistakes_are_named(distill, arguments, message):
    with pytest.raises(DaodError, match=message):
        distill(**arguments)


def test_the_teachers_own_run_is_not_overwritten(distill, teacher):
    before = teacher.read_bytes()
    with pytest.raises(DaodError, match="choose another output folder"):
        distill(output=teacher.parent)
    assert teacher.read_bytes() == before


def test_stored_features_are_those_of_the_views_own_pixels(tmp_path, monkeypatch):
    """A stand-in for DINOv2 gives each patch's mean colour, on images whose colours change smoothly."""
    source = write_coco(tmp_path / "images", 4, sizes=((90, 150), (130, 70)))
    rng = np.random.default_rng(0)
    for file in (tmp_path / "images").iterdir():
        corners = Image.fromarray(rng.integers(256, size=(2, 2, 3), dtype=np.uint8))
        corners.resize(Image.open(file).size, Image.Resampling.BILINEAR).save(file)
    settings = {"DATASETS.TRAIN": str(source), "INPUT.MIN_SIZE_TEST": 150, "INPUT.VIEWS.SIZE": 96}
    settings |= {"INPUT.VIEWS.SOURCE_COUNT": 0, "INPUT.VIEWS.NEIGHBOUR_PROB": 0.0, "SOLVER.IMS_PER_BATCH": 24}
    plain = {f"INPUT.SOURCE_AUG.{name}_PROB": 0.0 for name in ("TARGET_STYLE", "JITTER", "GREY", "BLUR")}
    cfg = tiny_dense(settings | plain)
    images = load_domains(cfg).source
    batch = StepBatches(cfg, {"source": ViewStream(cfg, "source", images, [])}, 16).load(0)[0]["source"]

    labeller = build_detector(cfg)
    monkeypatch.setattr(labeller.backbone, "_map", lambda pixels: F.avg_pool2d(pixels, 14))
    features = DinoFeatures(labeller, labeller.backbone)
    features.width = 3
    features.fit(cfg, images)
    computed, _ = features(batch, 6, 6, 16)
    features.store(cfg, images)
    stored, known = features(batch, 6, 6, 16)

    assert known.flatten(1).any(1).all() and not known.all()  # a small image is repeated to fill its view
    assert (batch.origins[:, 1] > batch.origins[:, 3]).any()  # some are mirrored
    errors = (stored - computed).norm(dim=3)[known]
    assert errors.quantile(0.75) < 0.05 * computed.norm(dim=3).mean()


def test_a_step_can_be_replayed_as_a_cuda_graph(teacher, sets, tmp_path, emulated, monkeypatch):
    settings = (
        SMALL
        | SHALLOW
        | {
            "SOLVER.MAX_ITER": 7,
            "INPUT.VIEWS.SIZE": 48,
            "INPUT.VIEWS.TARGET_COUNT": 1,
            "SOLVER.TARGET_IMS_PER_BATCH": 1,
        }
    )
    settings |= {"TEACHER.LABELLER": str(teacher), "TEACHER.LABELLED_IMAGES": 2}
    settings |= {"DATASETS.TARGET": str(sets["target"]), "SOLVER.AMP.ENABLED": False}

    def trained(name):
        overrides = as_overrides(settings | {"OUTPUT_DIR": str(tmp_path / name)})
        trainer = build_trainer(load_config(ROOT / "configs/short/distill.yaml", overrides))
        trainer.train()
        return trainer.student.state_dict()

    plain = trained("plain")
    graph_emulation.install(monkeypatch)
    torch.testing.assert_close(trained("replayed"), plain)
    assert graph_emulation.Graph.replays


@pytest.mark.parametrize("folder", sorted(ROOT.glob("configs/*_to_*")), ids=lambda folder: folder.name)
def test_a_benchmarks_teacher_and_student_train_in_turn(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)
    miniature.write_all(tmp_path / "data")
    settings = SMALL | {
        "MODEL.DINO.WIDTH": 64,
        "MODEL.DINO.DEPTH": 2,
        "MODEL.DENSE.SCORE_THRESH_TEST": 0.0,
        "MODEL.RESNETS.DEPTH": 18,
        "MODEL.RESNETS.RES2_OUT_CHANNELS": 64,
        "MODEL.RPN.POST_NMS_TOPK_TEST": 20,
        "INPUT.VIEWS.SIZE": 56,
        "INPUT.MAX_SIZE_TRAIN": 64,
        "SOLVER.IMS_PER_BATCH": 1,
        "SOLVER.TARGET_IMS_PER_BATCH": 1,
        "SOLVER.MAX_ITER": 1,
        "DISTILL.PSEUDO_THRESHOLD": 0.0,
    }
    taught = train(load_config(folder / "distill_teacher.yaml", as_overrides(settings)))["teacher"]
    distilled = train(load_config(folder / "distill.yaml", as_overrides(settings)))["student"]
    assert len(distilled) == 1 and distilled.keys() == taught.keys()
    assert "loss_alignment" in logged(f"output/{folder.name}/distill")[0]
