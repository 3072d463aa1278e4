import json
from pathlib import Path

import numpy as np
import pytest
from helpers import edit_json, write_coco
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from daod.data import open_dataset
from daod.engine import train
from daod.evaluation import score_detections


def reference(labels, results):
    truth = COCO(str(labels))
    evaluator = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return 100 * evaluator.stats[:3]


@pytest.mark.parametrize("seed", range(3))
def test_scores_equal_pycocotools(tmp_path, seed):
    path, rng = write_coco(tmp_path / "set", count=12, seed=seed), np.random.default_rng(seed)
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
    assert [metrics[name] for name in ("AP", "AP50", "AP75")] == pytest.approx(reference(path, results))
    assert 10 < metrics["AP50"] < 95


def test_a_class_without_ground_truth_is_left_out_and_no_detection_scores_zero(tmp_path):
    dataset = open_dataset(str(write_coco(tmp_path / "set"))).with_classes(["blue", "white", "red"])
    perfect = np.column_stack([dataset.box_images, dataset.box_classes, np.ones(8), dataset.boxes])
    score = score_detections(dataset, perfect[perfect[:, 1] == 0], {})
    assert (score.metrics["AP50"], score.metrics["AP50-blue"], score.metrics["AP50-red"]) == (50, 100, 0)
    assert "classes averaged: blue, red" in score.table() and "white" not in score.table()
    assert score_detections(dataset, np.zeros((0, 7)), {}).metrics["AP50"] == 0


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
