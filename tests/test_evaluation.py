import itertools
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import CATEGORIES, edit_json, tiny_config, write_coco
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from daod.data import open_dataset
from daod.data.dataset import DatasetBuilder
from daod.engine import evaluate_model, train
from daod.evaluation import score_detections
from daod.evaluation.coco import coco_results
from daod.evaluation.limits import detector_limits_for


def pycocotools_on(labels, results, limit=100):
    truth = COCO(str(labels))
    evaluator = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluator.params.maxDets = [1, 10, limit]
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return evaluator


def reference(labels, results):
    """AP, AP50 and AP75."""
    return 100 * pycocotools_on(labels, results).stats[:3]


def write_grid(folder, boxes, categories=(1,)):
    """One image with that many boxes, of which none overlap."""
    path = write_coco(folder, count=1, seed=9, sizes=((150, 200),))
    entries = [
        {"id": n + 1, "image_id": 10, "category_id": category, "bbox": [n % 20 * 10, n // 20 * 10, 8, 8]}
        for n, category in zip(range(boxes), itertools.cycle(categories))
    ]
    edit_json(
        path, lambda content: content.update(annotations=[e | {"area": 64, "iscrowd": 0} for e in entries])
    )
    return path


def perfect_detections(dataset):
    return np.column_stack(
        [dataset.box_images, dataset.box_classes, np.ones(len(dataset.boxes)), dataset.boxes]
    )


@pytest.mark.parametrize("seed", range(3))
def test_scores_equal_pycocotools(tmp_path, seed):
    path = write_coco(tmp_path / "set", count=12, seed=seed, sizes=((48, 64), (300, 400)))
    rng = np.random.default_rng(seed)
    edit_json(path, lambda content: content["annotations"][3].update(iscrowd=1))
    dataset = open_dataset(str(path))
    rows = rng.integers(len(dataset.boxes), size=60)
    classes = np.where(rng.random(60) < 0.8, dataset.box_classes[rows], 0)
    boxes = dataset.boxes[rows] + rng.normal(0, 1.5, (60, 4))
    detections = np.column_stack([dataset.box_images[rows], classes, rng.random(60), boxes])
    results = [
        {"image_id": 10 + int(i), "category_id": (1, 3, 90)[int(c)], "score": s, "bbox": [x, y, r - x, b - y]}
        for i, c, s, x, y, r, b in detections
    ]
    metrics = score_detections(dataset, detections, {}).metrics
    expected = zip(
        ("AP", "AP50", "AP75", "APs", "APm", "APl"), pycocotools_on(path, results).stats, strict=False
    )
    for name, value in expected:
        assert metrics.get(name, -100) == pytest.approx(100 * value), name
    assert 10 < metrics["AP50"] < 95


def test_a_class_without_ground_truth_is_left_out_and_no_detection_scores_zero(tmp_path):
    dataset = open_dataset(str(write_coco(tmp_path / "set"))).with_classes(["blue", "white", "red"])
    perfect = perfect_detections(dataset)
    score = score_detections(dataset, perfect[perfect[:, 1] == 0], {})
    assert (score.metrics["AP50"], score.metrics["AP50-blue"], score.metrics["AP50-red"]) == (50, 100, 0)
    assert "classes averaged: blue, red" in score.table() and "white" not in score.table()
    assert score_detections(dataset, np.zeros((0, 7)), {}).metrics["AP50"] == 0


@pytest.mark.parametrize(
    ("boxes", "name", "ap", "protocol"),
    [
        (100, "own", 100, "100, as in COCO's"),
        (101, "own", 100, "300, not COCO's"),
        (300, "own", 100, "600, not COCO's"),
        (300, "daod_cityscapes_val", 100 * 34 / 101, "100, as in COCO's"),
    ],
)
def test_every_box_of_a_full_image_counts_except_in_a_benchmark(tmp_path, boxes, name, ap, protocol):
    dataset = replace(open_dataset(str(write_grid(tmp_path / "set", boxes))), name=name)
    score = score_detections(dataset, perfect_detections(dataset), {})
    assert score.metrics["AP"] == pytest.approx(ap) and protocol in score.table()


def test_full_images_score_as_in_pycocotools_with_its_limit_raised(tmp_path):
    path, rng = write_grid(tmp_path / "set", 150), np.random.default_rng(0)
    dataset = open_dataset(str(path))
    detections = perfect_detections(dataset)[rng.integers(150, size=400)]
    detections[:, 2:] += rng.normal(0, 0.7, (400, 5))
    results = coco_results(detections, dataset.image_ids, dataset.category_ids)
    precision = pycocotools_on(path, results, limit=300).eval["precision"][:, :, 0, 0, -1]
    metrics = score_detections(dataset, detections, {}).metrics
    assert (metrics["AP"], metrics["AP50"]) == pytest.approx(
        (100 * precision.mean(), 100 * precision[0].mean())
    )


@pytest.mark.parametrize(
    ("difficult", "extra", "ap50"),
    [
        (True, [], 100),
        (True, [[50, 50, 90, 90], [51, 50, 90, 90]], 100),
        (True, [[55, 55, 60, 60]], 50),
        (False, [[55, 55, 60, 60]], 100),
    ],
    ids=["missed", "found twice", "a false box inside it", "a box inside a crowd"],
)
def test_a_difficult_box_is_neither_hit_nor_miss_but_no_crowd(difficult, extra, ap50):
    builder = DatasetBuilder("set", "Pascal VOC")
    image, car = builder.add_image("a.png", 100, 100), builder.add_class("car")
    builder.add_box(image, car, (0, 0, 20, 20))
    builder.add_box(image, car, (50, 50, 90, 90), crowd=not difficult, difficult=difficult)
    detections = np.array([[0, 0, 0.5, 0, 0, 20, 20], *([0, 0, 0.9, *box] for box in extra)])
    assert score_detections(builder.build(), detections, {}).metrics["AP50"] == pytest.approx(ap50)


def test_a_run_and_eval_only_let_the_detector_find_every_object_of_a_full_image(run_config, tmp_path):
    settings = {
        "DATASETS.TEST": str(write_grid(tmp_path / "grid", 300, CATEGORIES)),
        "INPUT.MIN_SIZE_TEST": 150,
        "MODEL.ROI_HEADS.NMS_THRESH_TEST": 0.9,
        "TEST.MODELS": ("teacher", "student"),
        "SOLVER.MAX_ITER": 1,
    }
    configs = [
        run_config(settings | {"MODEL.WEIGHTS": weights}, "run")
        for weights in ("", f"{tmp_path}/run/model_final.pth")
    ]
    train(configs[0])
    scores = evaluate_model(configs[1])
    assert "TEST.DETECTIONS_PER_IMAGE 600" in scores["teacher"]["grid"].table()
    for name in ("inference/grid_teacher", "inference/grid_student", "evaluation/grid_teacher"):
        assert len(json.loads((tmp_path / f"run/{name}_detections.json").read_text())) > 100


def test_a_benchmark_keeps_the_detectors_limits(tmp_path):
    dataset = open_dataset(str(write_grid(tmp_path / "set", 300)))
    assert detector_limits_for(tiny_config(), dataset)["MODEL.RPN.POST_NMS_TOPK_TEST"] >= 600
    assert detector_limits_for(tiny_config(), replace(dataset, name="daod_cityscapes_val")) == {}


def test_saved_detections_are_clipped_and_use_the_datasets_ids(run_config, datasets):
    cfg = run_config({"TEST.DETECTIONS_PER_IMAGE": 100})
    score = train(cfg)["teacher"]["val"]
    path, labels = Path(cfg.OUTPUT_DIR, "inference/val_teacher_detections.json"), datasets["DATASETS.TEST"][0]
    assert score.metrics["AP50"] == pytest.approx(reference(labels, str(path))[1])
    results, images = json.loads(path.read_text()), COCO(labels).imgs
    assert {found["category_id"] for found in results} == {1, 3, 90}
    margins = [
        (x, y, images[found["image_id"]]["width"] - x - w, images[found["image_id"]]["height"] - y - h)
        for found in results
        for x, y, w, h in [found["bbox"]]
    ]
    assert np.min(margins) == pytest.approx(0, abs=1e-4)
