"""Labels find their images, however the paths are spelled, and never another image."""

import unicodedata
from urllib.parse import quote

import pytest
from trees import PHOTO, ROW, bndbox, coco, errors, notes, read, tree, voc

from daod import DaodError

NAME = "rue é 1.jpg"


@pytest.mark.parametrize(
    "spelling",
    [
        f"C:\\Users\\me\\photos\\{NAME}",
        f"\\\\server\\share\\{NAME}",
        f'"D:\\{NAME}"',
        f"../old/images/{NAME}",
        f"file:///C:/photos/{quote(NAME)}",
        f"https://example.org/set/{quote(NAME)}?key=a/b.png&x=1",
        f"s3://bucket/{NAME.replace(' ', '+')}",
        f"/data/local-files/?d=set%5C{quote(NAME)}",
        f"/data/upload/3/8f3a2b1c-{NAME.replace(' ', '_')}",
        f"images/8f3a2b1c__{NAME}",
        quote(quote(NAME)),
        unicodedata.normalize("NFD", NAME),
        NAME.upper(),
        NAME.replace(".jpg", ".png"),
        NAME.replace(".jpg", ""),
        f"night/{NAME}",
    ],
)
def test_a_loose_match_is_found_and_noted(tmp_path, spelling):
    tree(tmp_path, {f"images/{NAME}": PHOTO, "images/other.jpg": PHOTO, "labels.json": coco([spelling])})
    assert list(read(tmp_path)) == [f"images/{NAME}"]
    assert f"{spelling} is taken to be" in notes(tmp_path)


@pytest.mark.parametrize("stem", ["A B", "a_b", "a%20b", "a b.jpg", "8f3a2b1c-a b"])
@pytest.mark.parametrize(("ending", "labels"), [("txt", ROW), ("xml", voc(bndbox(256, 144, 384, 216)))])
def test_a_label_files_name_may_differ_too(tmp_path, stem, ending, labels):
    tree(tmp_path, {"images/a b.jpg": PHOTO, f"labels/{stem}.{ending}": labels, "classes.txt": "car"})
    assert read(tmp_path) == {"images/a b.jpg": [("car", 256, 144, 384, 216)]}


@pytest.mark.parametrize(
    ("files", "names"),
    [
        (["a.jpg", "A.jpg", "a.png", "a b.jpg", "a_b.jpg"], None),
        (["images/1.jpg", "images/sub/1.jpg"], ["/x/1.jpg", "/x/sub/1.jpg"]),
        (["day/1.jpg", "night/1.png"], ["C:\\Day\\1.jpg", "C:\\Night\\1.jpg"]),
        (["20240101-1.jpg", "20240102-1.jpg", "1.jpg"], None),
        (["50%20.jpg", "50 .jpg"], None),
    ],
)
def test_namesakes_keep_their_own_labels(tmp_path, files, names):
    names = names or [f"/elsewhere/{file}" for file in files]
    tree(tmp_path, dict.fromkeys(files, PHOTO) | {"labels.json": coco(names)})
    assert list(read(tmp_path)) == files


@pytest.mark.parametrize(
    ("files", "names", "message"),
    [
        (["images/1.jpg", "day/1.jpg"], ["night/1.jpg"], "several images fit night/1.jpg"),
        (["images/a/1.jpg", "images/b/1.jpg"], ["1.jpg"], "several images fit"),
        (["1.png", "1.bmp"], ["1.jpg"], "several images fit"),
        (["images/1.jpg"], ["day/1.jpg", "night/1.jpg"], "fit"),
        (["1.jpg"], ["1.jpg", "1.png"], "both 1.png and 1.jpg fit"),
        (["day/1.jpg"], ["night/1.jpg"], "is missing"),
        (["train/images/1.jpg"], ["/set/val/1.jpg"], "is missing"),
        (["day/1.jpg", "night/2.jpg"], ["/set/night/1.jpg", "/set/night/2.jpg"], "is missing"),
        (["images/2.jpg", "masks/1.png"], ["images/1.jpg", "images/2.jpg"], "is missing"),
        (["20240102-1.jpg"], ["20240101-1.jpg"], "is missing"),
    ],
)
def test_a_doubtful_match_is_an_error(tmp_path, files, names, message):
    tree(tmp_path, dict.fromkeys(files, PHOTO) | {"labels.json": coco(names)})
    assert message in errors(tmp_path)


def test_paths_may_start_above_the_labels_but_no_neighbour_is_searched(tmp_path):
    tree(
        tmp_path,
        {"fog/a.jpg": PHOTO, "labels/fog_set.json": coco(["fog/a.jpg"]), "labels/clear.json": coco()},
    )
    assert list(read(tmp_path, "labels/fog_set.json")) == ["fog/a.jpg"]
    assert "cannot find its images" in errors(tmp_path / "labels/clear.json")


def test_two_plain_places_with_different_images_are_an_error(tmp_path):
    tree(tmp_path, {"a.jpg": PHOTO, "images/a.jpg": PHOTO, "labels.json": coco()})
    with pytest.raises(DaodError, match="could be"):
        read(tmp_path)


def test_a_label_does_not_go_onto_another_splits_image(tmp_path):
    tree(tmp_path, {"images/train/1.jpg": PHOTO, "labels/val/1.txt": ROW, "classes.txt": "car"})
    assert "its image is missing" in errors(tmp_path)


@pytest.mark.parametrize("start", ["{}/clear", "../clear"])
def test_a_named_image_folder_goes_before_paths_that_exist(tmp_path, start):
    names = [f"{start.format(tmp_path)}/a.jpg"]
    tree(tmp_path, {"clear/a.jpg": PHOTO, "fog/a.jpg": PHOTO, "labels/set.json": coco(names)})
    assert list(read(tmp_path, "labels/set.json")) == ["clear/a.jpg"]
    assert list(read(tmp_path, f"labels/set.json::{tmp_path}/fog")) == ["fog/a.jpg"]
    (tmp_path / "fog/a.jpg").rename(tmp_path / "fog/b.jpg")
    assert "is missing" in errors(f"{tmp_path}/labels/set.json::{tmp_path}/fog")
