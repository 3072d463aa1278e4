"""Users' data, by path alone."""

import json
import shutil
import tempfile
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from helpers import SHARED, edit_json, needs_shared, tiny_config, write_coco
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from daod import DaodError
from daod.cli import main
from daod.data import load_domains, open_dataset
from daod.data.checks import with_image_sizes

NAMES = ["Vélo", "traffic light", "no"]
SCENES = {
    "rue é 1.JPG": [(0, 4, 6, 20, 30), (1, 10, 0, 64, 12)],
    "sub/b.v2.png": [(2, 1, 2, 9, 48)],
    "sub/c.png": [],
}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")


def export(root, kind, scenes=SCENES):
    """`scenes` maps the name of a 64×48 image to its (class, x0, y0, x1, y1) rows."""
    coco = {
        "images": [],
        "annotations": [],
        "categories": [{"id": n, "name": name} for n, name in enumerate(NAMES)],
    }
    for number, (name, rows) in enumerate(scenes.items()):
        (root / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (64, 48), (number, 0, 0)).save(root / "images" / name)
        coco["images"].append({"id": number, "file_name": name, "width": 64, "height": 48})
        objects, lines = "", ""
        for c, x0, y0, x1, y1 in rows:
            coco["annotations"].append(
                {"image_id": number, "category_id": c, "bbox": [x0, y0, x1 - x0, y1 - y0]}
            )
            box = f"<xmin>{x0}</xmin><ymin>{y0}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax>"
            objects += f"<object><name>{NAMES[c]}</name><bndbox>{box}</bndbox></object>\n"
            points = (
                [x0, y0, x1, y0, x0, y1]
                if kind == "polygon"
                else [(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0]
            )
            lines += f"{c} " + " ".join(f"{v / (64, 48)[n % 2]:.6f}" for n, v in enumerate(points)) + "\n"
        if kind == "voc":
            size = "<size><width>64</width><height>48</height></size>"
            write(
                (root / "annotations" / name).with_suffix(".xml"),
                f"<annotation>\n{size}{objects}</annotation>\n",
            )
        elif kind != "coco":
            write((root / "labels" / name).with_suffix(".txt"), lines)
    if kind == "coco":
        write(root / "annotations/instances_default.json", json.dumps(coco, indent=1, ensure_ascii=False))
    elif kind != "voc":
        write(root / "data.yaml", f"names: [{', '.join(NAMES)}]\n")
    return root


def content(path):
    dataset = with_image_sizes(open_dataset(str(path)))
    assert [problem for problem in dataset.problems if problem.fatal] == []
    return {
        unicodedata.normalize("NFC", Path(file).name): sorted(
            (dataset.classes[kind].casefold(), *box.round(2).tolist())
            for kind, box in zip(
                dataset.box_classes[dataset.box_rows(n)], dataset.boxes[dataset.box_rows(n)], strict=True
            )
        )
        for n, file in enumerate(dataset.files)
    }


def expected(scenes=SCENES):
    return {
        Path(name).name: sorted((NAMES[c].casefold(), *box) for c, *box in rows)
        for name, rows in scenes.items()
    }


def check(capsys, *arguments):
    try:
        status = main(["check", *map(str, arguments)]) or 0
    except SystemExit as stop:
        status = stop.code
    printed = capsys.readouterr()
    return status, printed.out + printed.err


KINDS = ["coco", "voc", "yolo", "polygon"]
boxes = st.tuples(
    st.integers(0, 2), st.integers(0, 30), st.integers(0, 20), st.integers(31, 64), st.integers(21, 48)
)


@given(st.lists(st.lists(boxes, max_size=4), min_size=1, max_size=3))
def test_all_formats_give_the_same_dataset(images):
    scenes = {f"{number}.png": rows for number, rows in enumerate(images)}
    with tempfile.TemporaryDirectory() as folder:
        for kind in KINDS:
            assert content(export(Path(folder, kind), kind, scenes)) == expected(scenes)


SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines and spaces": lambda text: ("\n" + text.replace("\n", "  \n\n")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "upper-case classes": lambda text: text.replace("Vélo", "VÉLO").encode(),
    "decomposed accents": lambda text: unicodedata.normalize("NFD", text).encode(),
    "no-break spaces": lambda text: text.replace("traffic light", "traffic\xa0light").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "latin-1": lambda text: text.encode("latin-1"),
}


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.parametrize("variant", SAVED_AS)
def test_spellings_read_alike_or_are_refused_by_cause(tmp_path, capsys, kind, variant):
    for file in export(tmp_path, kind).rglob("*"):
        if file.suffix in (".json", ".xml", ".txt", ".yaml"):
            file.write_bytes(SAVED_AS[variant](file.read_text("utf-8")))
    if variant == "latin-1" or (variant, kind) == ("utf-16", "yolo"):
        status, printed = check(capsys, tmp_path)
        assert status == 1 and "UTF-8" in printed
    else:
        assert content(tmp_path) == expected()


@pytest.mark.parametrize("kind", KINDS[:3])
def test_stray_files_and_any_path_into_the_export(tmp_path, kind):
    export(tmp_path, kind)
    for file in list(tmp_path.rglob("*.*")):
        file.with_name(f"._{file.name}").write_bytes(b"\0\5\x16\7")
    write(tmp_path / "images/.DS_Store", "")
    write(tmp_path / "__MACOSX/images/x.jpg", "")
    write(tmp_path / "README.roboflow.txt", "6 images")
    write(tmp_path / "notes.json", '{"categories": []}')
    inner = {
        "coco": ["annotations/instances_default.json"],
        "voc": ["annotations"],
        "yolo": ["data.yaml", "images", "labels"],
    }
    for entry in ["", *inner[kind]]:
        assert content(tmp_path / entry) == expected()
        target = open_dataset(str(tmp_path / entry), labels=False)
        assert (len(target), len(target.boxes)) == (3, 0)


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: name.replace("/", "\\"),
        lambda name: "C:\\Users\\me\\" + name.replace("/", "\\"),
        lambda name: "/data/upload/1/" + name.replace(" ", "%20"),
        lambda name: name.rpartition("/")[2].lower(),
    ],
)
def test_coco_with_string_ids_and_another_computers_paths(tmp_path, rename):
    def change(coco):
        for image in coco["images"]:
            image.update(id=str(image["id"]), file_name=rename(image["file_name"]), width="64")
        coco["categories"].insert(0, {"id": 99, "name": "vélo"})

    edit_json(export(tmp_path, "coco") / "annotations/instances_default.json", change)
    assert content(tmp_path) == expected()
    assert open_dataset(str(tmp_path)).category_ids == [0, 1, 2]


def test_a_namesake_in_another_folder_is_not_taken_for_a_missing_image(tmp_path, capsys):
    (export(tmp_path, "coco") / "images/other").mkdir()
    shutil.move(tmp_path / "images/sub/c.png", tmp_path / "images/other")
    assert "sub/c.png: the image is missing" in check(capsys, tmp_path)[1]


@pytest.mark.parametrize(("kind", "labels"), [("yolo", "labels"), ("voc", "annotations")])
def test_splits_with_equal_file_names_and_image_lists(tmp_path, kind, labels):
    export(tmp_path, kind, {"train/1.png": [(0, 1, 1, 9, 9)], "val/1.png": [(1, 2, 2, 8, 8)]})
    whole = open_dataset(str(tmp_path))
    assert [Path(whole.files[image]).parent.name for image in whole.box_images] == ["train", "val"]
    assert whole.boxes[:, 0].round(2).tolist() == [1, 2]
    listing = tmp_path / ("val.txt" if kind == "yolo" else "ImageSets/Main/val.txt")
    write(listing, "./images/val/1.png\n" if kind == "yolo" else "val/1\n")
    for entry in (listing, tmp_path / labels / "val"):
        assert content(entry) == {"1.png": [("traffic light", 2, 2, 8, 8)]}
    for test in (tmp_path, listing):  # the whole export holds the test images too
        with pytest.raises(DaodError, match="test images are also in"):
            load_domains(tiny_config({"DATASETS.TRAIN": str(tmp_path), "DATASETS.TEST": str(test)}))


def test_an_export_with_only_train_and_test_is_not_scored_on_itself(tmp_path):
    export(tmp_path, "yolo", {"train/a.png": [(0, 1, 1, 9, 9)], "test/b.png": [(1, 2, 2, 8, 8)]})
    with pytest.raises(DaodError, match="test images are also in"):
        load_domains(tiny_config({"DATASETS.TRAIN": str(tmp_path), "DATASETS.TEST": str(tmp_path)}))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 0,5 0,5 0,2 0,2", "line 1, '0 0,5 0,5 0,2 0,2': expected only numbers"),
        ("0 32 24 10 10", "not pixels"),
        ("7 0.5 0.5 0.2 0.2", "class 7 has no name"),
        ("0 0.5 0.5 0.2", "expected a class and then"),
        ("0 0.5 nan 0.2 0.2", "finite"),
    ],
)
def test_bad_yolo_rows_are_named(tmp_path, capsys, line, message):
    write(export(tmp_path, "yolo") / "labels/sub/c.txt", line)
    status, printed = check(capsys, tmp_path)
    assert status == 1 and "c.txt" in printed and message in printed


def test_unclear_folders_are_refused(tmp_path, capsys):
    export(export(tmp_path / "both", "voc"), "coco")
    assert "several sets of labels" in check(capsys, tmp_path / "both")[1]
    (export(tmp_path / "yolo", "yolo") / "data.yaml").unlink()
    assert "need their class names" in check(capsys, tmp_path / "yolo")[1]
    (export(tmp_path / "failed", "coco") / "annotations/instances_default.json").write_text("")
    assert "so not read" in check(capsys, tmp_path / "failed")[1]
    with (tmp_path / "huge.json").open("wb") as stream:
        stream.truncate(2**30 + 1)
    assert "over the limit of 1,024 MiB" in check(capsys, tmp_path / "huge.json")[1]


def test_classes_can_be_selected_renamed_and_merged_over_several_sets(tmp_path):
    sets = {"DATASETS.TRAIN": (str(export(tmp_path / "a", "yolo")), str(write_coco(tmp_path / "b")))}
    renames = {"DATASETS.RENAME": (("VÉLO", "red"), ("green", "Red")), "DATASETS.CLASSES": ("no", "red")}
    domains = load_domains(tiny_config(sets | renames))
    assert [dataset.box_counts() for dataset in domains.source] == [{"no": 1, "red": 1}, {"no": 0, "red": 8}]
    for typo in ({"DATASETS.CLASSES": ("rde",)}, {"DATASETS.RENAME": (("rde", "x"),)}):
        with pytest.raises(DaodError, match="names rde, but the data has only"):
            load_domains(tiny_config(sets | typo))


def test_check_lists_every_problem_with_its_file_and_draws_a_sheet(tmp_path, capsys):
    path = write_coco(tmp_path / "set")
    assert check(capsys, path)[0] == 0
    (tmp_path / "set/0.png").unlink()
    (tmp_path / "set/1.png").write_bytes((tmp_path / "set/1.png").read_bytes()[:3000])
    Image.new("RGB", (10, 10)).save(tmp_path / "set/2.png")
    edit_json(
        path, lambda c: (c["annotations"][6].update(bbox=[1, 1, 0, 4]), c["annotations"][9].update(id=1))
    )
    status, printed = check(capsys, path, "--json", "--sheet", tmp_path / "sheet.png")
    report = json.loads(printed)
    assert (status, report["images"], report["format"]) == (1, 6, "COCO")
    problems = [f"{Path(problem['file']).name}: {problem['message']}" for problem in report["problems"]]
    for start in (
        "0.png: the image is missing",
        "1.png: the image cannot be decoded",
        "2.png: the image is 10×10",
        "3.png: dropped the box",
        "set.json: duplicate annotation id 1",
    ):
        assert any(problem.startswith(start) for problem in problems), start
    assert (np.asarray(Image.open(tmp_path / "sheet.png")) == (31, 119, 180)).all(-1).any()
    assert "does not exist yet" in check(capsys, path, "--sheet", tmp_path / "set/4.png")[1]


@needs_shared("formats")
@pytest.mark.parametrize(
    ("sample", "images", "boxes", "status"),
    [
        ("cvat/coco", 100, 273, 1),
        ("cvat/voc", 8, 16, 0),
        ("cvat/yolo", 8, 16, 0),
        ("labelimg_voc", 6, 6, 0),
        ("roboflow_coco", 100, 100, 1),
        ("roboflow_yolo_polygon", 6, 86, 0),
        ("bdd100k_det20", 2, {"person": 3, "car": 2}, 0),
        ("bdd100k_scalabel", 1, {"car": 19, "rider": 1, "motorcycle": 1}, 1),
        ("cityscapes_instanceids_small", 1, {"person": 4, "car": 3}, 0),
    ],
)
def test_real_samples(capsys, sample, images, boxes, status):
    actual, printed = check(capsys, SHARED / "formats" / sample, "--json")
    report = json.loads(printed)
    assert (actual, report["images"]) == (status, images)
    assert boxes in (report["boxes"], sum(report["boxes"].values()))


@needs_shared("formats")
def test_cvats_voc_and_yolo_exports_agree():
    assert content(SHARED / "formats/cvat/voc") == content(SHARED / "formats/cvat/yolo")
