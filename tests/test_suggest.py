import json
import shutil
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import tiny_config, write_coco
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import daod
from daod.cli import main
from daod.data import open_dataset
from daod.data.checks import fully_checked
from daod.data.images import read_image
from daod.inference import label_studio
from daod.inference.picking import choose_images, diverse_choice, uncertainties
from daod.inference.suggest import suggest
from daod.methods import build_detector


@pytest.fixture
def target(tmp_path):
    write_coco(tmp_path / "target", seed=5, sizes=((48, 64), (70, 50)))
    return tmp_path / "target"


def test_boxes_near_the_threshold_and_of_rare_classes_are_the_most_uncertain():
    sure, unsure, unlikely, rare = (0, 0, 0.97), (1, 0, 0.3), (2, 0, 0.02), (3, 1, 0.3)
    rows = np.array([sure, unsure, unlikely, rare, *[(4, 0, 0.3)] * 9])
    values = uncertainties(rows, 6, threshold=0.3)
    assert np.argsort(-values)[:3].tolist() == [4, 3, 1] and values[[0, 2, 5]].max() < 0.01 * values[1]
    assert uncertainties(np.zeros((0, 7)), 2, 0.5).tolist() == [0, 0]


@given(st.integers(0, 999), st.lists(st.integers(1, 30), min_size=2, max_size=6))
def test_each_scene_is_picked_before_any_is_picked_twice(seed, repeats):
    rng = np.random.default_rng(seed)
    scenes = np.repeat(np.arange(len(repeats)), repeats)
    embeddings = rng.normal(size=(len(repeats), 50))[scenes] + rng.normal(0, 0.01, (len(scenes), 50))
    worth = rng.uniform(0.2, 3, len(scenes))
    chosen = diverse_choice(worth, embeddings, len(scenes))
    assert chosen[0] == worth.argmax() and sorted(chosen) == list(range(len(scenes)))
    assert len(set(scenes[chosen[: len(repeats)]])) == len(repeats)


def test_the_picks_differ_and_carry_the_predictors_boxes(model_file, target, tmp_path):
    for file in list(target.iterdir()):
        shutil.copy(file, target / f"{file.stem}_again.png")
    output = target / "to label"
    for _ in range(2):  # the first run's copies are no part of the target
        main(["suggest", *map(str, (model_file, target, "--count", 6, "--output", output, "--threshold", 0))])
    written = open_dataset(str(output / "predictions.json"))
    assert sorted(Path(file).name[0] for file in written.files) == list("012345")
    assert len(open_dataset(str(target), labels=False)) == 12
    predictor = daod.Predictor(model_file, threshold=0)
    for image, file in enumerate(written.files):
        assert Path(file).read_bytes() == (target / Path(file).name).read_bytes()
        assert written.boxes[written.box_rows(image)] == pytest.approx(predictor(file).boxes, abs=0.05)
    moved = output.rename(tmp_path / "moved")
    assert len(fully_checked(open_dataset(str(moved))).boxes) == 36


def test_detectron2s_own_detectors_can_choose(target):
    settings = {"MODEL.META_ARCHITECTURE": "RetinaNet", "MODEL.RETINANET.IN_FEATURES": ["p2", "p3"]}
    cfg = tiny_config(settings | {"MODEL.RETINANET.NUM_CLASSES": 3, "MODEL.RETINANET.NUM_CONVS": 1})
    shutil.copy(target / "0.png", target / "0_again.png")
    pool = fully_checked(open_dataset(str(target), labels=False))
    chosen, _ = choose_images(cfg, build_detector(cfg), pool, 6, threshold=0.5)
    assert sorted(Path(pool.files[image]).name[0] for image in chosen) == list("012345")


def test_label_studios_tasks_and_its_export_hold_the_same_boxes(model_file, target, tmp_path):
    (target / "0.png").rename(target / "Straße 1 & 2.png")
    result = suggest(model_file, target, 6, tmp_path / "out", threshold=0)
    export = {"images": [], "annotations": [], "categories": [{"id": n, "name": n} for n in result.classes]}
    for number, task in enumerate(json.loads((tmp_path / "out/label_studio/tasks.json").read_text())):
        file = tmp_path / "out" / unquote(task["data"]["image"].removeprefix("/data/local-files/?d="))
        width, height = Image.open(file).size
        name = f"images/0a1b2c3d__{file.name}"
        export["images"].append({"id": number, "file_name": name, "width": width, "height": height})
        for region in task["predictions"][0]["result"]:
            value = region["value"]
            box = np.array([value[key] for key in ("x", "y", "width", "height")]) * ([width, height] * 2)
            ids = {"image_id": number, "category_id": value["rectanglelabels"][0]}
            export["annotations"].append(ids | {"bbox": (box / 100).tolist()})
    (tmp_path / "out/result.json").write_text(json.dumps(export))
    corrected, written = (open_dataset(str(path)) for path in (tmp_path / "out", result.predictions))
    assert corrected.name != written.name and corrected.files == written.files
    assert corrected.boxes == pytest.approx(written.boxes, abs=0.02)
    assert corrected.box_classes.tolist() == written.box_classes.tolist()
    with pytest.raises(daod.DaodError, match=r"result\.json, which may be labels"):
        suggest(model_file, target, 2, tmp_path / "out")


def test_class_names_stay_text_in_the_interface(tmp_path):
    classes = ['a"/><Script>', "é & b"]
    label_studio.save_project([], classes, tmp_path / "project")
    labels = ElementTree.parse(tmp_path / "project/interface.xml").iter("Label")
    assert [label.get("value") for label in labels] == classes


def test_copies_are_upright_8_bit_and_distinctly_named(model_file, target, tmp_path):
    photo = Image.open(target / "0.png")
    exif = Image.Exif()
    exif[0x0112] = 6
    for folder in "abc":
        (tmp_path / "odd" / folder).mkdir(parents=True)
    photo.save(tmp_path / "odd/a/1.png", exif=exif)
    photo.save(tmp_path / "odd/b/1.tif")
    Image.fromarray(7000 + np.asarray(photo.convert("L"), np.uint16)).save(tmp_path / "odd/c/1.png")
    photo.save(tmp_path / "odd/1-2.png")
    (tmp_path / "odd/broken.jpg").write_bytes(b"no image")
    result = suggest(model_file, tmp_path / "odd", 4, tmp_path / "out")
    assert sorted(copy.name for copy in result.copies) == ["1-2.png", "1-3.png", "1-4.png", "1.png"]
    for file, copy in zip(result.files, result.copies, strict=True):
        np.testing.assert_array_equal(Image.open(copy), read_image(str(file)))
    assert "broken.jpg" in result.notes[0]


def test_images_that_the_model_has_labels_of_are_left_out(model_file, datasets, target, tmp_path):
    shutil.copytree(datasets["DATASETS.TRAIN"][0].removesuffix(".json"), target / "known")
    result = suggest(model_file, target, 3, tmp_path / "out", candidates=8)
    assert result.compared == 4 and all(file.parent == target for file in result.files)


def test_mistakes_are_named_and_write_nothing(model_file, target, tmp_path):
    (tmp_path / "file").touch()
    images = shutil.copytree(target, tmp_path / "mine/images")
    for folder, count, output, message in (
        (target, 0, "out", "from 1"),
        (target, 7, "out", "has only 6"),
        (tmp_path / "nowhere", 1, "out", "neither an existing path"),
        (target, 1, "file", "cannot write"),
        (target, 1, "mine", "written over"),
        (images, 1, "mine", "written over"),
    ):
        with pytest.raises(daod.DaodError, match=message):
            suggest(model_file, folder, count, tmp_path / output)
    assert not (tmp_path / "out").exists() and len(list(images.iterdir())) == 6
