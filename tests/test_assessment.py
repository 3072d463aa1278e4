"""What `daod eval` says beyond AP: F1, the kinds of error, comparisons and the page."""

import json

import numpy as np
import pytest
from helpers import edit_json, write_coco
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from test_report import HOSTILE, Page
from test_scoring import evaluated, perfect_predictions

import daod
from daod.cli import main
from daod.data.dataset import DatasetBuilder
from daod.engine import train
from daod.evaluation.assessment import assess
from daod.evaluation.bootstrap import resampled_ap
from daod.evaluation.coco import coco_results
from daod.evaluation.comparison import compare
from daod.evaluation.matching import Matching


def dataset_of(boxes, images=1, classes=("car", "bus", "dog")):
    """From rows of image, class, four corners, and perhaps whether it is a crowd."""
    builder = DatasetBuilder("set", "COCO")
    for image in range(images):
        builder.add_image(f"{image}.png", 1000, 1000)
    for name in classes:
        builder.add_class(name)
    for image, kind, *rest in boxes:
        builder.add_box(int(image), int(kind), rest[:4], crowd=any(rest[4:]))
    return builder.build()


def assessed(dataset, detections, **options):
    return assess("model", Matching(dataset, np.array(detections, float).reshape(-1, 7)), {}, **options)


def random_scene(seed, images=5):
    """On a coarse grid, so that scores, IoUs and areas often tie with each other and with the limits."""
    rng = np.random.default_rng(seed)

    def rows(count):
        corners = 16 * rng.integers(3, size=(count, 2))
        sides = rng.choice([16, 24, 32, 48, 96, 112], (count, 1)) + 16 * rng.integers(2, size=(count, 2))
        return np.column_stack([rng.integers([images, 2], size=(count, 2)), corners, corners + sides])

    dataset = dataset_of(np.column_stack([rows(40), rng.random(40) < 0.1]), images)
    return dataset, np.insert(rows(150).astype(float), 2, rng.integers(1, 20, 150) / 20, axis=1)


def cocoeval(dataset, detections, images=None):
    """On the images of that list, which may repeat some."""
    images = range(len(dataset)) if images is None else images
    labels, results = [], []
    for number, image in enumerate(images):
        for row in np.flatnonzero(dataset.box_images == image):
            x0, y0, x1, y1 = dataset.boxes[row].tolist()
            entry = {"id": len(labels) + 1, "image_id": number, "category_id": int(dataset.box_classes[row])}
            box = {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": dataset.areas[row]}
            labels.append(entry | box | {"iscrowd": int(dataset.crowd[row])})
        results += coco_results(detections[detections[:, 0] == image], {image: number}, range(3))
    truth = COCO()
    ids = {"images": [{"id": n} for n in range(len(images))], "categories": [{"id": n} for n in range(3)]}
    truth.dataset = ids | {"info": {}, "annotations": labels}
    truth.createIndex()
    evaluator = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    return evaluator


@given(st.integers(0, 1000))
def test_ap_by_class_and_size_and_the_best_f1_equal_those_from_pycocotools(seed):
    dataset, detections = random_scene(seed)
    result = assessed(dataset, detections)
    evaluator = cocoeval(dataset, detections)
    precision = 100 * evaluator.eval["precision"][..., -1]
    for kind, name in enumerate(("car", "bus")):
        figures = [result.by_class[name].get(key, -100) for key in ("AP", "APs", "APm", "APl")]
        assert figures == pytest.approx(precision[:, :, kind].mean((0, 1)))
    for size, name in enumerate(("small", "medium", "large"), 1):
        ap50 = precision[0, ..., size]
        assert name not in result.by_size or result.by_size[name]["AP50"] == pytest.approx(
            ap50[ap50 >= 0].mean()
        )

    images = [image for image in evaluator.evalImgs if image and image["aRng"] == [0, 1e10]]
    scores = np.concatenate([np.where(image["dtIgnore"][0], -1, image["dtScores"]) for image in images])
    hits = np.concatenate([image["dtMatches"][0] > 0 for image in images])
    objects = np.count_nonzero(~dataset.crowd)
    f1 = [
        200 * hits[scores >= least].sum() / (sum(scores >= least) + objects) for least in scores[scores > 0]
    ]
    assert result.best.f1 == pytest.approx(max(f1))

    errors = result.errors
    correct = hits[scores >= result.best.threshold].sum()
    paired = correct + errors["wrong_class"] + errors["badly_placed"]
    assert paired + errors["missed"] == objects
    assert paired + errors["duplicate"] + errors["false"] == sum(scores >= result.best.threshold)


def test_each_kind_of_error_counts_once():
    cars = [(0, 0, x, 0, x + 50, 50) for x in (0, 100, 200, 300, 400)]
    dataset = dataset_of([*cars, (0, 1, 0, 500, 200, 700), (0, 0, 800, 800, 999, 999, True)])
    detections = [
        (0, 0, 0.9, 0, 0, 50, 50),  # correct
        (0, 1, 0.8, 0, 500, 200, 700),  # correct
        (0, 0, 0.7, 2, 0, 52, 50),  # a duplicate
        (0, 1, 0.6, 100, 0, 150, 50),  # a car taken for a bus
        (0, 0, 0.5, 230, 0, 280, 50),  # badly placed
        (0, 0, 0.4, 170, 0, 220, 50),  # false, since that car has a badly placed box already
        (0, 1, 0.4, 600, 0, 650, 50),  # false
        (0, 2, 0.4, 300, 0, 350, 50),  # a car taken for a dog
        (0, 2, 0.4, 700, 0, 750, 50),  # nobody labelled dogs
        (0, 0, 0.4, 850, 850, 870, 870),  # in the crowd
        (0, 0, 0.1, 400, 0, 450, 50),  # under the threshold, so that car is missed
    ]
    result = assessed(dataset, detections, threshold=0.4)
    assert result.errors == {"missed": 1, "wrong_class": 2, "badly_placed": 1, "duplicate": 1, "false": 2}
    assert [tuple(pair.values()) for pair in result.confusions] == [("car", "bus", 1), ("car", "dog", 1)]
    assert result.chosen.rates() == pytest.approx({"precision": 200 / 7, "recall": 200 / 6, "F1": 400 / 13})
    car, bus = result.by_class["car"], result.by_class["bus"]
    assert (car["precision"], car["recall"], bus["precision"]) == pytest.approx((25, 20, 100 / 3))
    assert {size: own["recall"] for size, own in result.by_size.items()} == {"medium": 20, "large": 100}

    at_best = assessed(dataset, detections, own_threshold=0.85).summary()
    assert [at_best[key] for key in ("best_threshold", "precision", "F1")] == [0.8, 100, 50]
    assert at_best["errors"]["missed"] == 4 and at_best["at_threshold"]["recall"] == pytest.approx(100 / 6)


def test_a_threshold_cannot_part_equal_scores_and_no_detection_misses_all():
    dataset = dataset_of([(0, 0, 0, 0, 50, 50)])
    assert assessed(dataset, [(0, 0, 0.5, 0, 0, 50, 50), (0, 0, 0.5, 90, 0, 99, 9)]).best.precision == 50
    nothing = assessed(dataset, [])
    assert (nothing.best.f1, nothing.errors["missed"]) == (0, 1) and "nan" not in nothing.table()


@pytest.mark.parametrize("seed", range(3))
def test_a_resample_scores_as_a_test_set_with_those_images_repeated(seed):
    dataset, detections = random_scene(seed)
    detections[:, 2] += np.random.default_rng(seed).random(len(detections)) / 100
    draws = [[0, 0, 0, 3, 4], [1, 2, 2, 4, 4]]
    weights = np.array([np.bincount(draw, minlength=5) for draw in draws], np.float32).T
    ap = resampled_ap(Matching(dataset, detections), weights)
    for column, draw in enumerate(draws):
        expected = 100 * cocoeval(dataset, detections, draw).eval["precision"][:, :, :2, 0, -1].mean(1)
        assert np.column_stack([ap["car"][:, column], ap["bus"][:, column]]) == pytest.approx(expected)


def test_the_interval_is_paired_and_as_wide_as_the_binomials():
    dataset = dataset_of([*((image, 0, 0, 0, 50, 50) for image in range(400))], images=400)

    def finding(images):
        return assessed(dataset, [(image, 0, 0.9, 0, 0, 50, 50) for image in images])

    result = compare([finding(own) for own in (range(200), range(200), range(220), range(180, 400))])
    same, more, others = (own["AP50"] for own in result.differences)
    assert (same.low, same.difference, same.high) == (0, 0, 0)
    # AP50 is the recall, in steps of a point. The two differ on 20 images, or on 380.
    assert (more.low, more.difference, more.high) == pytest.approx((5 - 2.1, 5, 5 + 2.1), abs=0.9)
    assert (others.low, others.difference, others.high) == pytest.approx((5 - 9.5, 5, 5 + 9.5), abs=1.2)
    assert ["is better" in sentence for sentence in result.conclusions()] == [False, True, False]


@pytest.fixture
def labels(tmp_path):
    return write_coco(tmp_path / "night", count=6, seed=8)


def predictions(labels, name, change=lambda content: None):
    return perfect_predictions(labels, change).rename(labels.with_name(f"{name}.json"))


def without_blue(content):
    blue = content["categories"].pop()["id"]
    content["annotations"] = [box for box in content["annotations"] if box["category_id"] != blue]


def test_models_are_compared_on_the_classes_that_all_know(labels, capsys):
    files = [
        predictions(labels, "all"),
        predictions(labels, "fewer", without_blue),
        predictions(labels, "worse", lambda content: content["annotations"].pop(0)),
    ]
    result = evaluated(capsys, *files, labels)
    assert [model["classes"] for model in result["models"]] == [["RED", "GREEN"]] * 3
    fewer, worse = result["differences"]
    assert fewer["AP"] == {"difference": 0, "low": 0, "high": 0} and worse["model"] == str(files[2])
    assert worse["AP50-RED"]["difference"] == pytest.approx(100 * 76 / 101 - 100)
    assert "too few" in daod.evaluate(files, labels).table()


def test_classes_are_chosen_and_renamed(labels, capsys):
    path = predictions(labels, "found", lambda content: content["categories"][0].update(name="reddish"))
    renamed = evaluated(capsys, path, labels, "--rename", "red=reddish", "--classes", "Reddish, blue")
    assert renamed["classes"] == ["reddish", "BLUE"] and renamed["protocol"]["classes left out"] == "green"
    assert renamed["AP"] == 100 and renamed["precision"] == 100

    for rename, classes in (({"reddish": "red"}, 3), ({"green": "blue", "red": "reddish"}, 2)):
        result = daod.evaluate(path, labels, rename=rename)
        assert len(result.classes) == classes and result.best.f1 == 100
    swapped = daod.evaluate(path, labels, rename={"green": "blue", "blue": "green"})
    assert swapped.errors["wrong_class"] == 8

    main(["check", str(labels), "--json", "--rename", "green=blue", "--classes", "blue"])
    assert json.loads(capsys.readouterr().out)["boxes"] == {"blue": 8}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "classes red, green, blue, none of the model's: reds, grass green, sea.*--rename red=reds"),
        ({"rename": {"rde": "reds"}}, "--rename names rde, but .* red, green, blue, reds"),
        ({"classes": "red"}, "--classes names red, but .*found.json has only reds, grass green, sea"),
        ({"classes": [1]}, "must be names"),
        ({"rename": [("red", "a"), ("RED", "b")]}, "both a and b"),
        ({"classes": "red", "overrides": ["DATASETS.CLASSES", "red"]}, "not both"),
        ({"threshold": 50}, "between 0 and 1"),
    ],
)
def test_names_that_do_not_match_are_explained(labels, options, message):
    def other_names(content):
        for category, name in zip(content["categories"], ("reds", "grass green", "sea"), strict=True):
            category["name"] = name

    with pytest.raises(daod.DaodError, match=message):
        daod.evaluate(predictions(labels, "found", other_names), labels, **options)


def test_the_page_shows_the_worst_images_and_names_stay_text(labels, tmp_path):
    def hostile(content):
        for category, name in zip(content["categories"], HOSTILE, strict=True):
            category["name"] = name

    def mistaken(content):
        content["annotations"][0]["category_id"] = content["annotations"][1]["category_id"]
        del content["annotations"][-2:]

    edit_json(labels, hostile)
    files = [predictions(labels, "right"), predictions(labels, "<b>wrong", mistaken)]
    main(["eval", *map(str, files), "--output", str(tmp_path / "out"), str(labels)])
    page = Page(tmp_path / "out/evaluation.html")
    assert not {"script", "b"} & set(page.tags) and all(name.upper() in page.text for name in HOSTILE)
    assert all(link.startswith(("data:", "#")) for link in page.links) and page.tags.count("img") == 4
    assert 0 < page.text.index(f"2 missed {tmp_path}/night/5.png") < page.text.index("1 wrong class")

    daod.evaluate(files[0], labels, output=tmp_path / "out")
    assert "img" not in Page(tmp_path / "out/evaluation.html").tags
    (tmp_path / "own.html").write_text("mine")
    for output, message in ((tmp_path / "own.html", "would be written over"), (labels, "no folder")):
        with pytest.raises(daod.DaodError, match=message):
            daod.evaluate(files[0], labels, output=output)


def test_a_models_own_renaming_holds_unless_it_makes_a_comparison_unfair(run_config, labels, tmp_path):
    train(run_config({"SOLVER.MAX_ITER": 1, "DATASETS.RENAME": [["green", "blue"]]}, "run"))
    model = tmp_path / "run/model_final.pth"
    edit_json(labels, lambda content: content["categories"][0].update(name="scarlet"))
    result = daod.evaluate(model, labels, rename={"scarlet": "red"})
    assert {name: own["objects"] for name, own in result.by_class.items()} == {"red": 4, "blue": 8}

    files = [model, predictions(labels, "found")]
    with pytest.raises(daod.DaodError, match="renamed in different ways"):
        daod.evaluate(files, labels)
    assert daod.evaluate(files, labels, rename={"green": "blue"}).models[1].metrics["AP50-blue"] == 100
