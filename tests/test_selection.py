"""The label-free score, and the choice of a teacher by it."""

from pathlib import Path

import pytest
import torch
from detectron2.structures import Boxes, Instances
from helpers import assert_identical, finished, snapshot, tiny_config, write_coco
from scipy import ndimage

from daod.data import open_dataset
from daod.data.checks import spread_sample, with_image_sizes
from daod.evaluation.agreement import agreement


def predictor(find):
    """From a function that gives boxes, in shares of the image's sides, and classes."""

    def predict(inputs):
        results = []
        for item in inputs:
            boxes, classes = find(item["image"].flip(0).float())
            boxes = torch.tensor(boxes).view(-1, 4) * torch.tensor([item["width"], item["height"]] * 2)
            found = Instances(
                (1, 1),
                pred_boxes=Boxes(boxes),
                pred_classes=torch.tensor(classes),
                scores=torch.rand(len(boxes)),
            )
            results.append({"instances": found})
        return results

    return predict


def rectangles(image, colours=range(3)):
    boxes, classes, (height, width) = [], [], image.shape[1:]
    for colour in colours:
        for rows, columns in ndimage.find_objects(ndimage.label(2 * image[colour] - image.sum(0) > 30)[0]):
            boxes.append(
                [columns.start / width, rows.start / height, columns.stop / width, rows.stop / height]
            )
            classes.append(colour)
    return boxes, classes


@pytest.mark.parametrize(
    ("find", "low", "high"),
    [
        (rectangles, 50, 100),
        (lambda image: rectangles(image, [0]), 15, 34),
        (lambda image: ([], []), 0, 0),
        (lambda image: ([[0.1, 0.1, 0.3, 0.4]] * 3, [0, 1, 2]), 0, 0),
        (
            lambda image: (
                (torch.rand(30, 2).repeat(1, 2) * 0.7 + torch.tensor([0, 0, 0.3, 0.3])).tolist(),
                [0, 1, 2] * 10,
            ),
            0,
            10,
        ),
    ],
    ids=["right", "one class", "nothing", "a fixed place", "anything"],
)
def test_only_finding_the_objects_scores_well(tmp_path, find, low, high):
    dataset = with_image_sizes(open_dataset(str(write_coco(tmp_path / "images", count=30))))
    assert low <= agreement(tiny_config(), predictor(find), dataset, [dataset]) <= high


@pytest.mark.parametrize(("last", "least_images", "delivered"), [(20, 2, 1), (48, 2, 3), (20, 3, 3)])
def test_an_earlier_teacher_is_delivered_only_after_a_collapse_on_enough_images(
    run_config, monkeypatch, caplog, last, least_images, delivered
):
    monkeypatch.setattr("daod.engine.selection._LEAST_IMAGES", least_images)
    remaining, teachers = iter((10, 50, 40, last)), []
    monkeypatch.setattr("daod.engine.selection.agreement", lambda *_: next(remaining))
    cfg = run_config(
        {"TEACHER.SCORE_IMAGES": 2, "SOLVER.CHECKPOINT_PERIOD": 1, "TEACHER.SCORE_TOLERANCE": 0.2}
    )
    finished(cfg, after_step=lambda trainer: teachers.append(snapshot(trainer.teacher)))
    assert_identical(torch.load(Path(cfg.OUTPUT_DIR, "model_final.pth"))["model"], teachers[delivered])
    assert_identical(torch.load(Path(cfg.OUTPUT_DIR, "checkpoint_0000004.pth"))["model"], teachers[3])
    assert ("Delivering the teacher after 2 steps" in caplog.text) == (delivered == 1)


def test_scoring_leaves_the_training_alone(run_config):
    runs = [finished(run_config({"TEACHER.SCORE_IMAGES": n, "SOLVER.CHECKPOINT_PERIOD": 1})) for n in (0, 3)]
    assert_identical(*(run.student.state_dict() for run in runs))
    assert len(runs[1].storage.history("agreement").values()) == 4


@pytest.mark.parametrize(("wanted", "positions"), [(2, [0, 3]), (5, [0, 1, 2, 3, 4]), (9, range(6))])
def test_a_sample_has_as_many_images_as_were_asked_for(datasets, wanted, positions):
    dataset = open_dataset(*datasets["DATASETS.TARGET"], labels=False)
    assert spread_sample(dataset, wanted).files == [dataset.files[n] for n in positions]
