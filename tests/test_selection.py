"""The label-free score, and what a run does when it falls."""

from pathlib import Path

import pytest
import torch
from detectron2.structures import Boxes, Instances
from helpers import assert_identical, finished, snapshot, tiny_config, write_coco
from scipy import ndimage

from daod.data import open_dataset
from daod.data.checks import spread_sample, with_image_sizes
from daod.engine import evaluate_model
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


def run_with_agreements(run_config, monkeypatch, agreements, overrides):
    """The run's folder, and its teacher after each step."""
    remaining, teachers = iter(agreements), []
    monkeypatch.setattr("daod.engine.selection.agreement", lambda *_: next(remaining))
    settings = {"TEACHER.SCORE_IMAGES": 2, "SOLVER.CHECKPOINT_PERIOD": 1, "TEACHER.EMA": 0.5}
    cfg = run_config(settings | overrides, "run")
    finished(cfg, resume=True, after_step=lambda trainer: teachers.append(snapshot(trainer.teacher)))
    return Path(cfg.OUTPUT_DIR), teachers


def test_after_a_fall_the_last_teacher_is_delivered_and_the_earlier_one_is_kept_and_scored(
    run_config, datasets, monkeypatch, caplog
):
    overrides = {"TEST.REPORT": True, "TEST.DETECTIONS_PER_IMAGE": 100, "SOLVER.BASE_LR": 0.01}
    folder, teachers = run_with_agreements(run_config, monkeypatch, (10, 50, 40, 20), overrides)
    assert_identical(torch.load(folder / "model_final.pth")["model"], teachers[3])
    assert_identical(torch.load(folder / "model_0000002.pth")["model"], teachers[1])

    def ap50(file):
        cfg = run_config(overrides | {"MODEL.WEIGHTS": str(folder / file)})
        return evaluate_model(cfg)["teacher"]["val"].metrics["AP50"]

    last, earlier = ap50("model_final.pth"), ap50("model_0000002.pth")
    assert last != earlier
    for text in (caplog.text, (folder / "report.html").read_text()):
        assert "fell from 50.0 to 20.0" in text and "after 2 steps is model_0000002.pth" in text
        assert f"{last:.1f} for the last and {earlier:.1f} for the earlier" in text

    run_with_agreements(run_config, monkeypatch, [60], overrides | {"SOLVER.MAX_ITER": 5})
    assert "model_0000002.pth" not in (folder / "report.html").read_text()


@pytest.mark.parametrize(("last", "models"), [(46, 1), (44, 2)])
def test_only_a_fall_beyond_the_tolerance_keeps_a_second_model(run_config, monkeypatch, caplog, last, models):
    folder, _ = run_with_agreements(run_config, monkeypatch, (10, 50, 40, last), {"DATASETS.TEST": ()})
    assert len(list(folder.glob("model_*.pth"))) == models
    assert ("run `daod eval` on both" in caplog.text) == (models == 2)


def test_scoring_leaves_the_training_alone(run_config):
    runs = [finished(run_config({"TEACHER.SCORE_IMAGES": n, "SOLVER.CHECKPOINT_PERIOD": 1})) for n in (0, 3)]
    assert_identical(*(run.student.state_dict() for run in runs))
    assert len(runs[1].storage.history("agreement").values()) == 4


@pytest.mark.parametrize(("wanted", "positions"), [(2, [0, 3]), (5, [0, 1, 2, 3, 4]), (9, range(6))])
def test_a_sample_has_as_many_images_as_were_asked_for(datasets, wanted, positions):
    dataset = open_dataset(*datasets["DATASETS.TARGET"], labels=False)
    assert spread_sample(dataset, wanted).files == [dataset.files[n] for n in positions]
