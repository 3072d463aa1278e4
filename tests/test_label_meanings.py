"""What a label's numbers mean."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from trees import PHOTO, ROW_BOX, bndbox, coco, errors, kitti, opened, read, tree, voc

from daod import DaodError
from daod.data.readers.conventions import centred_corners, rotated_corners

TURNED = (300, 80, 340, 280)
UPRIGHT = (100, 120, 200, 180)
CVAT_TURN = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"


def with_labels(root, name, labels):
    return tree(root, {"a.jpg": PHOTO, name: labels, "classes.txt": "car"})


@pytest.mark.parametrize(
    ("name", "labels", "box"),
    [
        ("a.json", coco(boxes=[{"bbox": [220, 160, 200, 40], "attributes": {"rotation": 90.0}}]), TURNED),
        ("a.json", coco(boxes=[{"bbox": [200, 180, -100, -60]}]), UPRIGHT),
        ("a.xml", voc(bndbox(220, 160, 420, 200) + CVAT_TURN), TURNED),
        (
            "a.xml",
            voc("<robndbox><cx>320</cx><cy>180</cy><w>200</w><h>40</h><angle>1.5708</angle></robndbox>"),
            TURNED,
        ),
        ("a.xml", voc("<polygon><x1>100</x1><y1>120</y1><x2>200</x2><y2>180</y2></polygon>"), UPRIGHT),
        (
            "a.xml",
            voc("<polygon><pt><x>200</x><y>120</y></pt><pt><x>100</x><y>180</y></pt></polygon>"),
            UPRIGHT,
        ),
        ("a.xml", voc(bndbox(200, 180, 100, 120)), UPRIGHT),
        ("a.xml", voc(bndbox(200, 120, 100, 180)), UPRIGHT),
        ("a.txt", kitti("car", *UPRIGHT), UPRIGHT),
        ("a.txt", "0 0.5 0.5 0.2 0.2 0.91", ROW_BOX),
        ("a.txt", "0 0.5 0.5 0.2 0.2 0.91 17", ROW_BOX),
        ("a.txt", "0 0.5 0.5 0.2 0.2 0.45 0.45 2 0.55 0.55 2", ROW_BOX),
        ("a.txt", "0 0.5 0.5 0.2 0.2 0.45 0.45 1", ROW_BOX),
        ("a.txt", "0 0.4 0.4 0.6 0.4 0.6 0.6 0.4 0.6", ROW_BOX),
    ],
)
def test_each_shape_gives_its_enclosing_box(tmp_path, name, labels, box):
    assert read(with_labels(tmp_path, name, labels)) == {"a.jpg": [("car", *box)]}


@given(st.integers(1, 300), st.integers(1, 300), st.integers(-360, 360))
def test_a_turned_box_is_enclosed_tightly(width, height, degrees):
    turn = np.exp(1j * math.radians(degrees))
    points = (
        50 + 70j + turn * np.array([complex(x * width, y * height) / 2 for x in (-1, 1) for y in (-1, 1)])
    )
    expected = points.real.min(), points.imag.min(), points.real.max(), points.imag.max()
    assert rotated_corners(centred_corners(50, 70, width, height), math.radians(degrees)) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("extra", ["0.91 1", "0.45 0.45 1 0.55 0.55 1", "0.45 0.45 0.55 0.55"])
def test_a_row_with_two_readings_needs_evidence(tmp_path, extra):
    row = f"0 0.5 0.5 0.2 0.2 {extra}\n"
    assert "can be a polygon, or a box followed by" in errors(with_labels(tmp_path, "a.txt", row))
    with_labels(tmp_path, "a.txt", row + "0 0.5 0.5 0.2 0.2 0.8 5")
    assert read(tmp_path) == {"a.jpg": [("car", *ROW_BOX)] * 2}
    tree(tmp_path, {"a.txt": row, "data.yaml": "names: [car]\nkpt_shape: [2, 2]"})
    assert read(tmp_path) == {"a.jpg": [("car", *ROW_BOX)]}


def test_a_triangle_at_the_edge_follows_the_other_polygons(tmp_path):
    with_labels(tmp_path, "a.txt", "0 0.4 0.4 0.6 0.4 0.6 0.6\n0 0.25 0.5 0.5 0.5 0.5 1")
    assert read(tmp_path) == {"a.jpg": [("car", *ROW_BOX), ("car", 160, 180, 320, 360)]}


def test_difficult_objects_are_not_counted(tmp_path):
    shapes = [
        f"<difficult>{flag}</difficult>{bndbox(*UPRIGHT)}" for flag in ("0", "1", "True", "Unspecified")
    ]
    dataset = opened(with_labels(tmp_path, "a.xml", voc(*shapes)))
    assert dataset.difficult.tolist() == dataset.crowd.tolist() == [False, True, True, False]


@pytest.mark.parametrize(
    "entry", ["", "training", "training/label_2", "training/image_2", "ImageSets/val.txt"]
)
def test_kitti_with_its_other_files(tmp_path, entry):
    rows = kitti("Car", *UPRIGHT) + kitti("DontCare", *TURNED) + kitti("Person_sitting", *ROW_BOX)
    photos = ["training/image_2/000001.png", "training/image_3/000001.png", "testing/image_2/000001.png"]
    texts = {"training/label_2/000001.txt": rows, "ImageSets/val.txt": "000001"}
    tree(
        tmp_path,
        dict.fromkeys(photos, PHOTO) | texts | {"training/calib/000001.txt": "P0:" + " 7.2e+02" * 12},
    )
    dataset = opened(tmp_path / entry)
    assert list(read(tmp_path, entry)) == photos[:1]
    assert dataset.box_counts() == {"Car": 1, "Person_sitting": 1}
    for name in dataset.classes:
        alone = dataset.with_classes([name])
        assert alone.boxes[alone.crowd].tolist() == [list(TURNED)]


CONVENTIONS = {
    "corners": lambda x0, y0, x1, y1: (x0, y0, x1, y1),
    "corner and size": lambda x0, y0, x1, y1: (x0, y0, x1 - x0, y1 - y0),
    "centre and size": lambda x0, y0, x1, y1: ((x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0),
}
UNITS = {"pixels": (640, 360), "shares": (1, 1), "percent": (100, 100), "per mille": (1000, 1000)}
FORMATS = {
    "COCO": ("corner and size", "pixels", "a.json", lambda rows: coco(boxes=[{"bbox": row} for row in rows])),
    "VOC": ("corners", "pixels", "a.xml", lambda rows: voc(*(bndbox(*row) for row in rows))),
    "KITTI": ("corners", "pixels", "a.txt", lambda rows: "".join(kitti("Car", *row) for row in rows)),
    "YOLO": (
        "centre and size",
        "shares",
        "a.txt",
        lambda rows: "".join("0 {} {} {} {}\n".format(*row) for row in rows),
    ),
    "BDD100K": (
        "corners",
        "pixels",
        "a.json",
        lambda rows: [
            {
                "name": "a.jpg",
                "labels": [
                    {"category": "car", "box2d": dict(zip(("x1", "y1", "x2", "y2"), row, strict=True))}
                    for row in rows
                ],
            }
        ],
    ),
}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("convention", CONVENTIONS)
def test_only_a_formats_own_convention_and_unit_pass(tmp_path, format, convention):
    own_convention, own_unit, name, write = FORMATS[format]
    shares = np.sort(np.random.default_rng(0).random((40, 2, 2)), axis=1).reshape(-1, 4)
    for unit, scale in UNITS.items():
        rows = [np.round(CONVENTIONS[convention](*box), 5).tolist() for box in shares * np.tile(scale, 2)]
        found = errors(with_labels(tmp_path, name, write(rows)))
        assert bool(found) == ((convention, unit) != (own_convention, own_unit)), (unit, found)


@pytest.mark.parametrize(
    "box", [{"bbox": [300, 200, 400, 300]}, {"bbox": [100, 120, 200, 180], "area": 6000}]
)
def test_one_coco_box_can_show_that_it_has_corners(tmp_path, box):
    assert "read as two corners" in errors(with_labels(tmp_path, "a.json", coco(boxes=[box])))


@pytest.mark.parametrize("format", FORMATS)
def test_boxes_that_merely_reach_over_the_edge_pass(tmp_path, format):
    convention, unit, name, write = FORMATS[format]
    rng = np.random.default_rng(1)
    centres = rng.random((40, 2))
    sides = rng.random((40, 2)) * 0.4
    boxes = np.hstack([centres - sides / 2, centres + sides / 2]) * np.tile(UNITS[unit], 2)
    rows = [np.round(CONVENTIONS[convention](*box), 5).tolist() for box in boxes]
    assert len(read(with_labels(tmp_path, name, write(rows)))["a.jpg"]) == 40


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (
            {"images": [{"id": 1, "filename": "a.jpg"}], "categories": [], "annotation": [{"bbox": []}]},
            "it has id, filename, and needs id, file_name.*annotation, but needs 'annotations'",
        ),
        ({"pictures": [{"file_name": "a.jpg"}]}, "it has pictures, and needs images"),
        (coco() | {"categories": [{"id": 1, "name": None}]}, "category 1 has no name"),
        (coco(boxes=[{"bbox": [1, 2, 30, 40], "bbox_mode": 0}]), "bbox_mode"),
        ([{"data": {}, "annotations": [{"result": []}]}], "Label Studio's own JSON: export as COCO"),
        ({"shapes": [], "imagePath": "a.jpg"}, "LabelMe's own JSON"),
        ([{"image_id": 1, "bbox": [1, 2, 3, 4]}], "a list of boxes alone"),
    ],
)
def test_other_json_is_named_for_what_it_is(tmp_path, labels, message):
    for entry in ("", "a.json"):
        with pytest.raises(DaodError, match=message):
            read(with_labels(tmp_path, "a.json", labels), entry)
