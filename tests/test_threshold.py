"""A trained model's own threshold."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import edit_json, tiny_dense, write_coco
from test_assessment import dataset_of

import daod
from daod.engine import train
from daod.engine.run import build_trainer
from daod.engine.threshold import set_threshold
from daod.evaluation.f1 import F1Curve, recommended_threshold
from daod.evaluation.matching import Matching


@pytest.mark.parametrize(
    ("hits", "false", "expected"),
    [
        ([0.9, 0.8], [0.2], 0.5),
        ([0.1, 0.08], [0.02], 0.05),
        ([0.9, 0.7], [0.8, 0.6], 0.65),
        ([], [0.5], None),
    ],
)
def test_the_threshold_lies_in_the_middle_of_the_best(hits, false, expected):
    dataset = dataset_of([(image, 0, 0, 0, 50, 50) for image in range(2)], images=2)
    detections = [(image, 0, score, 0, 0, 50, 50) for image, score in enumerate(hits)]
    detections += [(0, 0, score, 90, 0, 99, 9) for score in false]
    assert recommended_threshold([F1Curve(Matching(dataset, np.array(detections)))]) == expected


@pytest.fixture(scope="module")
def settings(datasets):
    steps = {"SOLVER.MAX_ITER": 100, "SOLVER.BASE_LR": 0.02, "TEACHER.BURN_IN": 1.0}
    views = {"INPUT.VIEWS.SOURCE_COUNT": 60, "INPUT.VIEWS.SHRINK_PROB": 0.0}
    return datasets | steps | views | {"TEACHER.SCORE_IMAGES": 6}


@pytest.fixture(scope="module")
def model(settings, tmp_path_factory):
    output = tmp_path_factory.mktemp("run")
    train(tiny_dense(settings | {"OUTPUT_DIR": str(output)}))
    return output / "model_final.pth"


def test_a_model_carries_the_threshold_that_suits_its_source(model, datasets, tmp_path):
    content = torch.load(model)
    content["records"]["labelled_images"] = torch.zeros(0, dtype=torch.int64)
    torch.save(content, tmp_path / "forgetful.pth")
    on_source = daod.evaluate(tmp_path / "forgetful.pth", *datasets["DATASETS.TRAIN"])
    assert on_source.threshold == daod.Predictor(model).threshold != 0.3
    assert on_source.chosen.f1 >= 0.9 * on_source.best.f1 > 10


def test_test_labels_do_not_move_it(model, settings, tmp_path):
    other = write_coco(tmp_path / "other", seed=9)
    edit_json(other, lambda content: content.update(annotations=content["annotations"][:1]))
    output = shutil.copytree(model.parent, tmp_path / "run")
    (output / model.name).unlink()
    train(tiny_dense(settings | {"DATASETS.TEST": str(other), "OUTPUT_DIR": str(output)}), resume=True)
    assert torch.load(output / model.name)["threshold"] == torch.load(model)["threshold"]


def test_a_run_without_a_source_keeps_it_also_when_resumed(model, datasets, tmp_path):
    for steps in (1, 2):
        overrides = ["SOLVER.MAX_ITER", steps, "TEST.REPORT", False, "MODEL.DEVICE", "cpu"]
        daod.adapt(model=model, target=datasets["DATASETS.TARGET"], output=tmp_path, overrides=overrides)
        assert torch.load(tmp_path / model.name)["threshold"] == torch.load(model)["threshold"]


def test_a_student_that_equals_its_labeller_keeps_the_same_boxes(model, settings, datasets, tmp_path):
    cfg = tiny_dense(settings | {"MODEL.WEIGHTS": str(model), "OUTPUT_DIR": str(tmp_path)})
    cfg.TEACHER.LABELLER = str(model)
    trainer = build_trainer(cfg)
    trainer.domains = replace(trainer.domains, source=[])
    trainer.teacher.usual_threshold = 1.0
    set_threshold(trainer, trainer.teacher)
    images = sorted(Path(*datasets["DATASETS.TARGET"]).glob("*.png"))
    counts = [
        sum(len(found.boxes) for found in daod.Predictor(model, threshold).stream(images))
        for threshold in (None, trainer.teacher.usual_threshold)
    ]
    assert counts[0] == counts[1] > 0
