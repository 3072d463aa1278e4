"""`daod eval`, and the ways in which a file of predictions could get a wrong score."""

import json
import shutil

import numpy as np
import pytest
from helpers import edit_json, write_coco
from test_evaluation import reference

import daod
from daod.cli import main
from daod.engine import train


def evaluated(capsys, *arguments):
    capsys.readouterr()
    main(["eval", *map(str, arguments), "--json"])
    return json.loads(capsys.readouterr().out)


def test_a_model_its_predictions_and_its_runs_results_list_get_the_runs_score(
    model_file, datasets, tmp_path, capsys
):
    (labels,) = datasets["DATASETS.TEST"]
    run = json.loads((model_file.parent / "inference/results.json").read_text())["teacher"]["val"]["metrics"]
    of_model = evaluated(capsys, model_file, labels)
    assert {name: of_model[name] for name in run} == pytest.approx(run)
    assert of_model["threshold"] == daod.Predictor(model_file).threshold

    results = model_file.parent / "inference/val_teacher_detections.json"
    of_list = evaluated(capsys, results, labels)
    assert [of_list[name] for name in ("AP", "AP50", "AP75")] == pytest.approx(
        reference(labels, str(results))
    )
    assert of_list["AP50"] == pytest.approx(run["AP50"]) and "threshold" not in of_list

    images = labels.removesuffix(".json")
    main(["predict", str(model_file), images, "--output", str(tmp_path), "--threshold", "0", "--json-only"])
    assert evaluated(capsys, tmp_path / "predictions.json", labels)["AP50"] == pytest.approx(
        run["AP50"], abs=0.1
    )


def test_a_model_is_not_scored_on_images_that_it_was_trained_on(run_config, tmp_path):
    source = write_coco(tmp_path / "source", seed=5)
    train(run_config({"DATASETS.TRAIN": str(source), "SOLVER.MAX_ITER": 1}, "run"))
    labels = write_coco(tmp_path / "mixed", seed=6)
    shutil.move(tmp_path / "source/2.png", tmp_path / "mixed/4.png")
    with pytest.raises(daod.DaodError, match=r"1 of 6 .*4\.png"):
        daod.evaluate(tmp_path / "run/model_final.pth", labels)


@pytest.fixture
def labels(tmp_path):
    return write_coco(tmp_path / "night", count=8)


def perfect_predictions(labels, change=lambda content: None):
    """With ids and an order of their own, and classes in capitals."""
    truth = json.loads(labels.read_text())
    content = {
        "info": {"image_folder": "/another/computer/night"},
        "images": [image | {"id": 27 - image["id"]} for image in reversed(truth["images"])],
        "categories": [{"id": 91 - kind["id"], "name": kind["name"].upper()} for kind in truth["categories"]],
        "annotations": [
            box | {"image_id": 27 - box["image_id"], "category_id": 91 - box["category_id"], "score": 0.9}
            for box in truth["annotations"]
        ],
    }
    change(content)
    path = labels.with_name("predictions.json")
    path.write_text(json.dumps(content), "utf-8-sig")
    return path


def every(part, **changes):
    """Changes each entry's fields by a function of their values."""

    def change(content):
        for entry in content[part]:
            entry.update({field: function(entry[field]) for field, function in changes.items()})

    return change


def add_namesake(folder):
    def change(content):
        content["images"].append(content["images"][0] | {"id": 99, "file_name": f"{folder}/7.png"})
        content["annotations"].append(content["annotations"][0] | {"image_id": 99, "score": 1})

    return change


@pytest.mark.parametrize(
    "change",
    [
        lambda content: None,
        lambda content: content.pop("info"),
        every("images", file_name=lambda name: f"D:\\photos\\{name.upper()}"),
        every("images", id=str, width=str),
        add_namesake("day"),
        lambda content: content["categories"].append({"id": 5, "name": "white"}),
    ],
    ids=["plain", "no folder", "from Windows", "text for numbers", "more images", "more classes"],
)
def test_predictions_are_fitted_by_name_not_by_id(labels, change):
    assert daod.evaluate(perfect_predictions(labels, change), labels).metrics["AP"] == pytest.approx(100)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content["images"].pop(), r"lacks 1 of the 8 images .*0\.png"),
        (add_namesake("../day/night"), "could be any of"),
        (lambda content: content["images"][0].update(id=11), "id 11 has more than one meaning"),
        (every("images", width=lambda width: 2 * width), "was 128 × 48 pixels"),
        (lambda content: content["annotations"][0].pop("score"), "1 of 16 boxes have no score"),
        (every("annotations", score=lambda _: float("nan")), "not a finite number"),
        (every("annotations", score=lambda _: "high"), "not a valid predictions file"),
        (every("annotations", bbox=lambda box: box[:3]), "four numbers"),
        (every("annotations", bbox=lambda box: [value / 64 for value in box]), "shares of the image"),
        (every("annotations", bbox=lambda b: [b[0], b[1], b[0] + b[2], b[1] + b[3]]), "x0, y0, x1, y1"),
        (every("annotations", bbox=lambda box: [3 * value for value in box]), "outside their image"),
        (every("annotations", category_id=lambda kind: kind - 1), "unknown category_id"),
        (every("categories", name=lambda name: f"{name}S"), "none of the model's"),
        (lambda content: content.pop("annotations"), "neither a predictions.json"),
    ],
)
def test_predictions_that_would_get_a_wrong_score_are_refused(labels, change, message):
    with pytest.raises(daod.DaodError, match=message):
        daod.evaluate(perfect_predictions(labels, change), labels)


def test_predictions_on_other_images_of_the_same_names_are_refused(labels, tmp_path):
    write_coco(tmp_path / "day", count=8, seed=1)
    path = perfect_predictions(labels, lambda content: content["info"].update(image_folder=f"{tmp_path}/day"))
    with pytest.raises(daod.DaodError, match="differs from"):
        daod.evaluate(path, labels)
    assert daod.evaluate(path, f"{labels}::{tmp_path}/day").metrics["AP"] == pytest.approx(100)


def test_one_prediction_does_not_serve_two_images(labels, tmp_path):
    path = perfect_predictions(labels)
    (tmp_path / "night/more").mkdir()
    shutil.copy(tmp_path / "night/1.png", tmp_path / "night/more/0.png")
    edit_json(labels, lambda content: content["images"].append({"id": 1, "file_name": "more/0.png"}))
    with pytest.raises(daod.DaodError, match=r"could be .*night/0\.png or .*more/0\.png"):
        daod.evaluate(path, labels)


def test_the_result_says_when_a_threshold_may_have_cut_it(labels, capsys):
    main(["eval", str(perfect_predictions(labels)), str(labels)])
    assert "lowest score: 0.90" in capsys.readouterr().out
    uncut = perfect_predictions(labels, lambda content: content["annotations"][0].update(score=0.05))
    assert "lowest score" not in daod.evaluate(uncut, labels).protocol


def test_keys_rename_the_labels_classes_or_are_refused(labels):
    path = perfect_predictions(labels, lambda content: content["categories"][0].update(name="scarlet"))
    assert daod.evaluate(path, labels).protocol["classes left out"] == "red"
    renamed = daod.evaluate(path, labels, ["DATASETS.RENAME", "(('red', 'scarlet'),)"])
    assert renamed.metrics["AP50-scarlet"] == pytest.approx(100)
    with pytest.raises(daod.DaodError, match="cannot change the predictions"):
        daod.evaluate(path, labels, ["INPUT.MIN_SIZE_TEST", 600])


def test_a_results_list_needs_the_test_sets_own_ids(labels, tmp_path):
    path = tmp_path / "results.json"
    results = [box | {"score": 0.5} for box in json.loads(labels.read_text())["annotations"][:9]]
    path.write_text(json.dumps(results))
    score = daod.evaluate(path, labels)
    assert score.metrics["AP"] == pytest.approx(reference(labels, results)[0])
    assert score.protocol["images without a detection"] == "3"
    path.write_text("[]")
    assert daod.evaluate(path, labels).metrics["AP"] == 0
    for field in ("image_id", "category_id"):
        path.write_text(json.dumps([entry | {field: entry[field] - 1} for entry in results]))
        with pytest.raises(daod.DaodError, match=f"unknown {field}"):
            daod.evaluate(path, labels)


def test_ids_that_could_be_names_or_positions_are_refused(tmp_path):
    write_coco(tmp_path / "yolo/images", count=4).unlink()
    (tmp_path / "yolo/labels").mkdir()
    (tmp_path / "yolo/classes.txt").write_text("red\n")
    for number in range(4):
        (tmp_path / f"yolo/labels/{number}.txt").write_text("0 0.5 0.5 0.5 0.5\n")
    path = tmp_path / "results.json"
    path.write_text(json.dumps([{"image_id": 2, "category_id": 1, "bbox": [16, 12, 32, 24], "score": 1}]))
    with pytest.raises(daod.DaodError, match="names or their positions"):
        daod.evaluate(path, tmp_path / "yolo")


def test_a_key_given_to_eval_outranks_the_limits_that_the_data_asks_for(model_file, tmp_path):
    labels = write_coco(tmp_path / "dense", count=1, seed=7)
    corners = np.mgrid[0:60:5, 0:45:5].reshape(2, -1).T.tolist()
    boxes = [{"image_id": 10, "category_id": 1, "bbox": [x, y, 4, 4]} for x, y in corners]
    edit_json(labels, lambda content: content.update(annotations=boxes))
    assert daod.evaluate(model_file, labels).protocol["boxes detected per image"] == "at most 300"
    given = daod.evaluate(model_file, labels, ["TEST.DETECTIONS_PER_IMAGE", 7])
    assert given.protocol["boxes detected per image"] == "at most 7"
