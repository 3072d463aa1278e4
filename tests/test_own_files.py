"""What daod wrote into a folder of data is not data."""

import pytest
from PIL import Image
from trees import PHOTO, ROW, coco, read, tree

from daod.evaluation.dataset_report import DatasetCheck
from daod.evaluation.pictures import save_picture

FRAME = "frames/clip.mp4/frame_000000.jpg"
RUN = {
    "config.yaml": "MODEL: {}\nTEST: {REPORT: true}",
    "log.txt": "0 0.5 0.5 0.5 0.5",
    "pictures/step_0000004.jpg": PHOTO,
    "report/after_0.jpg": PHOTO,
    "report/run.json": {},
    "inference/teacher/val.json": [{"image_id": 1, "bbox": [1, 2, 3, 4]}],
}


def predicted(names, folder):
    """What `predict` leaves, with no mark in the pictures."""
    info = {"info": {"description": "Model-labelled by daod", "image_folder": str(folder)}}
    return {"predictions.json": info | coco(names), "pictures/a.jpg": PHOTO, FRAME: PHOTO}


@pytest.mark.parametrize("output", [".", "out", "images/deep/out"])
@pytest.mark.parametrize("labels", [{}, {"images/a.txt": ROW, "classes.txt": "car"}, {"set.json": coco()}])
def test_outputs_under_a_dataset_change_nothing(tmp_path, output, labels):
    tree(tmp_path, {"images/a.jpg": PHOTO} | labels)
    before = read(tmp_path)
    tree(tmp_path / output, RUN)
    assert read(tmp_path) == before
    tree(tmp_path / output, predicted(["a.jpg"], tmp_path / "images"))
    assert read(tmp_path, labels=False) == {"images/a.jpg": []}
    if labels or output != ".":
        assert read(tmp_path) == before


def test_a_users_folders_of_the_same_names_stay(tmp_path):
    own = ["frames/clip.mp4/frame_000000.png", "pictures/a.jpg", "report/b.jpg", "x/a.jpg"]
    tree(tmp_path, dict.fromkeys(own, PHOTO) | RUN | {"predictions.json": coco()})
    assert list(read(tmp_path, labels=False)) == own


def test_frames_and_predictions_can_be_named(tmp_path):
    tree(tmp_path, predicted(["clip.mp4/frame_000000.jpg"], tmp_path / "frames"))
    for entry in ("frames", "frames/clip.mp4", "predictions.json", ""):
        assert read(tmp_path, entry, labels=False) == {FRAME: []}
    assert read(tmp_path) == read(tmp_path, "predictions.json") == {FRAME: [("car", 10, 10, 60, 60)]}


def test_pictures_whose_predictions_are_gone_are_told_by_their_originals(tmp_path):
    tree(tmp_path, {"a.png": PHOTO, "out/pictures/a.png.jpg": ""})
    Image.open(tmp_path / "a.png").save(tmp_path / "out/pictures/a.png.jpg")
    assert list(read(tmp_path, labels=False)) == ["a.png"]


@pytest.mark.parametrize("ending", ["jpg", "png"])
@pytest.mark.parametrize("count", [1, 6])
def test_contact_sheets_are_left_out_with_or_without_their_mark(tmp_path, ending, count):
    tree(tmp_path, {f"{number}.jpg": PHOTO for number in range(count)})
    sheet = DatasetCheck(str(tmp_path)).contact_sheet()
    sheet.save(tmp_path / f"unmarked.{ending}", quality=90)
    save_picture(sheet.resize((500, 300)), tmp_path / f"marked.{ending}")
    Image.new("RGB", (808, 600), "white").save(tmp_path / "snow.jpg")
    assert list(read(tmp_path, labels=False)) == [*(f"{number}.jpg" for number in range(count)), "snow.jpg"]
