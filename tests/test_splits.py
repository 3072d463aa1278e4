"""Which files belong to a dataset."""

import json

import pytest
from trees import PHOTO, ROW, ROW_BOX, errors, notes, read, tree

from daod import DaodError
from daod.cli import main

CAR = [("car", *ROW_BOX)]
SPLITS = ("train", "val", "test")


def splits(root, description, images="images/{}", labels="labels/{}"):
    """Every split has a 1.jpg, and a class of its own."""
    files = {"data.yaml": f"{description}\nnames: [train, val, test]\n"}
    for number, split in enumerate(SPLITS):
        files[f"{images.format(split)}/1.jpg"] = PHOTO
        files[f"{labels.format(split)}/1.txt"] = f"{number} 0.5 0.5 0.2 0.2"
        files[f"{split}.txt"] = f"./{images.format(split)}/1.jpg"
        files[f"lists/{split}.txt"] = f"C:\\old\\{images.format(split)}/1.jpg".replace("/", "\\")
    return tree(root, files)


@pytest.mark.parametrize(
    "description",
    [
        "train: images/train\nval: images/val\ntest: images/test",
        "path: .\ntrain: [./images/train/]\nval:\n  - images/val\ntest:",
        "path: /content/elsewhere\ntrain: images/train\nval: images/val\ntest: null",
        "path: ../datasets/gone\nTrain: Images\\Train\nValidation: images\\val",
        "train: /content/set/images/train\nval: D:\\set\\images\\val",
        "path: lists\ntrain: images/train\nval: images/val",
        "train: train.txt\nval: val.txt",
        "train: data/train.txt\nvalid: data/val.txt",
        "train: lists/train.txt\nval: lists/val.txt",
        "train: ../images/train\nval: ../images/val",
        "train: images\nval: images/val\ntest: test.txt",
    ],
)
@pytest.mark.parametrize("entry", ["set/data.yaml", "set", ""])
def test_a_data_file_gives_only_the_split_that_is_asked_for(tmp_path, description, entry):
    splits(tmp_path / "set", description)
    for split in ("train", "val"):
        image = f"set/images/{split}/1.jpg"
        assert read(tmp_path, entry, split=split) == {image: [(split, *ROW_BOX)]}
        assert read(tmp_path, entry, split=split, labels=False) == {image: []}


@pytest.mark.parametrize("entry", ["images", "labels", "obj.data"])
def test_other_ways_into_the_splits(tmp_path, entry):
    splits(tmp_path, "train: images/train\nval: images/val")
    if entry == "obj.data":
        darknet = "classes = 3\ntrain = data/train.txt\nvalid = data/val.txt\nnames = data/obj.names"
        tree(tmp_path, {"obj.data": darknet, "obj.names": "train\nval\ntest"})
    assert read(tmp_path, entry) == {"images/train/1.jpg": [("train", *ROW_BOX)]}


def test_roboflows_paths_do_not_lead_into_a_neighbouring_export(tmp_path):
    description = "train: ../train/images\nval: ../val/images"
    splits(tmp_path, description, "{}/images", "{}/labels")
    splits(tmp_path / "new", description, "{}/images", "{}/labels")
    assert list(read(tmp_path, "new")) == ["new/train/images/1.jpg"]
    with pytest.raises(DaodError, match="could be"):
        read(tmp_path, "new/data.yaml")
    splits(tmp_path / "new", f"{description}\nroboflow: {{version: 1}}", "{}/images", "{}/labels")
    assert list(read(tmp_path, "new/data.yaml")) == ["new/train/images/1.jpg"]


def test_a_missing_split_is_not_replaced_by_another(tmp_path):
    splits(tmp_path, "train: images/trian\ntest: images/test")
    for entry in ("data.yaml", ""):
        with pytest.raises(DaodError, match="its train split, images/trian, is not there"):
            read(tmp_path, entry)
    with pytest.raises(DaodError, match=f"names no val split.*data.yaml::{tmp_path}/images/test"):
        read(tmp_path, "data.yaml", split="val")
    assert list(read(tmp_path, f"data.yaml::{tmp_path}/images/test", split="val")) == ["images/test/1.jpg"]


def test_a_folder_with_a_single_split_can_be_a_test_set(tmp_path):
    splits(tmp_path, "train: train.txt")
    assert list(read(tmp_path, split="val")) == ["images/train/1.jpg"]


@pytest.mark.parametrize("place", ["images/{}", "{}.txt"])
@pytest.mark.parametrize("has_originals", [True, False])
def test_a_splits_labels_go_onto_another_folders_images(tmp_path, place, has_originals):
    splits(tmp_path / "set", f"train: {place.format('train')}\nval: {place.format('val')}")
    tree(tmp_path, {"fog/train/1.png": PHOTO, "fog/val/1.png": PHOTO})
    if not has_originals:
        (tmp_path / "set/images").rename(tmp_path / "away")
    found = read(tmp_path, f"set/data.yaml::{tmp_path}/fog", split="val")
    assert found == {"fog/val/1.png": [("val", *ROW_BOX)]}


def test_a_described_dataset_among_other_images_gives_only_its_split(tmp_path):
    splits(tmp_path / "set", "train: images/train\nval: images/val\ntest: images/test")
    tree(tmp_path, {"more/a.jpg": PHOTO})
    assert list(read(tmp_path, labels=False)) == ["more/a.jpg", "set/images/train/1.jpg"]
    assert list(read(tmp_path)) == ["set/images/train/1.jpg"]


def test_the_named_data_file_gives_the_place_and_the_classes(tmp_path):
    tree(tmp_path / "sets/cars", {"images/a.jpg": PHOTO, "labels/a.txt": ROW, "labels/classes.txt": "dog"})
    tree(tmp_path / "sets/cars", {"data.yaml": "train: images\nnames: [cat]", "cars.yaml": "names: [car]"})
    tree(tmp_path, {"configs/cars.yaml": "path: ../sets/cars\ntrain: images\nnames: {0: car}"})
    for entry in ("configs/cars.yaml", "sets/cars/cars.yaml"):
        assert read(tmp_path, entry) == {"sets/cars/images/a.jpg": CAR}
    tree(tmp_path, {"sets/cars/cars.yaml": "train: images\nnames: [car]"})
    with pytest.raises(DaodError, match="data files that differ"):
        read(tmp_path, "sets/cars")


@pytest.mark.parametrize("description", ["names: [car]", "names: [car]\ntrain: [train/images, background]"])
def test_stray_photos_are_not_taught_as_empty(tmp_path, description):
    photos = [
        "train/images/a.jpg",
        "train/images/b.jpg",
        "background/c.jpg",
        "examples/d.jpg",
        "test/images/e.jpg",
    ]
    texts = {"train/labels/a.txt": ROW, "data.yaml": description, "requirements.txt": "numpy"}
    tree(tmp_path, dict.fromkeys(photos, PHOTO) | texts)
    assert read(tmp_path) == {photos[0]: CAR, photos[1]: [], photos[2]: []}


def test_each_folder_has_its_own_classes(tmp_path):
    for day, classes in {"monday": "car\nperson", "tuesday": "person\ncar", "wednesday": "bus"}.items():
        tree(tmp_path / day, {"a.jpg": PHOTO, "a.txt": ROW, "classes.txt": classes})
    assert [boxes[0][0] for boxes in read(tmp_path).values()] == ["car", "person", "bus"]


def test_labels_in_a_folder_below_their_images(tmp_path):
    tree(tmp_path, {"a.jpg": PHOTO, "yolo/a.txt": ROW, "classes.txt": "car", "night/a.jpg": PHOTO})
    assert read(tmp_path, "yolo") == {"a.jpg": CAR}


@pytest.mark.parametrize("entry", ["", "images", "labels"])
def test_broken_labels_are_reported_by_any_way_in(tmp_path, entry):
    tree(tmp_path, {"images/a.jpg": PHOTO, "labels/a.txt": "0 320 180 64 36", "classes.txt": "car"})
    assert "not pixels" in errors(tmp_path / entry)


def test_other_programs_settings_are_no_data_files(tmp_path):
    settings = {"args.yaml": "val: true\nname: x", "app.yaml": "train: {epochs: 3}", "broken.yml": "a: [b"}
    tree(tmp_path, {"a.jpg": PHOTO, "a.txt": ROW, "classes.txt": "car"} | settings)
    assert read(tmp_path) == {"a.jpg": CAR}


def test_an_image_that_a_list_names_must_be_there(tmp_path):
    (splits(tmp_path, "train: train.txt\nval: val.txt") / "images/val/1.jpg").unlink()
    tree(tmp_path, {"train.txt": "images/train/1.jpg\nimages/val/1.jpg"})
    assert "val/1.jpg: the image is missing" in errors(tmp_path)  # and test/1.jpg is not taken for it


def test_rarer_formats_are_images_and_unreadable_ones_are_named(tmp_path):
    tree(
        tmp_path, {"a.jpg": PHOTO, "b.jp2": PHOTO, "c.gif": PHOTO, "d.mpo": PHOTO, "e.HEIC": "", "f.cr2": ""}
    )
    assert list(read(tmp_path, labels=False)) == ["a.jpg", "b.jp2", "c.gif", "d.mpo"]
    assert all(word in notes(tmp_path) for word in ("2 picture(s)", "e.HEIC", "f.cr2"))
    assert "a.heic" in errors(tree(tmp_path / "phone", {"a.heic": ""}))


def test_check_shows_each_split(tmp_path, capsys):
    splits(tmp_path, "train: images/train\nval: images/val\ntest: gone")
    main(["check", str(tmp_path / "data.yaml"), "--json"])
    summary = json.loads(capsys.readouterr().out)
    boxes = {name: figures["boxes"] for name, figures in summary["splits"].items()}
    assert boxes == {"train": {"train": 1}, "val": {"val": 1}} and summary["boxes"] == {"train": 1}
    tree(tmp_path, {"labels/val/1.txt": "9 0.5 0.5 0.2 0.2"})
    with pytest.raises(SystemExit, match="1"):
        main(["check", str(tmp_path)])
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("Split: val", "class 9 has no name", "its test split, gone"))
