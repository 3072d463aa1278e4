import json
import re
import shutil
from pathlib import Path

import miniature
import numpy as np
import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from helpers import ROOT, SHARED, needs_shared
from hypothesis import given
from hypothesis import strategies as st

from daod import DaodError, load_config
from daod.config import as_overrides
from daod.data import open_dataset
from daod.data.benchmarks import BENCHMARKS
from daod.data.readers.files import stream_json_list
from daod.data.readers.parallel import parse_all
from daod.engine import train

SEVEN = ["person", "rider", "car", "truck", "bus", "motorcycle", "bicycle"]


@pytest.fixture
def empty_root(tmp_path, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "data"


@pytest.fixture
def root(empty_root):
    miniature.write_all(empty_root)
    return empty_root


def test_cityscapes_boxes_hold_the_visible_pixels_of_instances(root):
    dataset = open_dataset("daod_cityscapes_val")
    assert len(dataset) == 2 and dataset.box_counts() == dict.fromkeys([*SEVEN, "train"], 1)
    assert open_dataset("daod_cityscapes_7class_train").classes == SEVEN
    assert open_dataset("daod_cityscapes_car_val").boxes.tolist() == [[20, 10, 28, 36]]


def test_fog_levels(root):
    dense, every = (open_dataset(f"daod_foggy_cityscapes{name}_val") for name in ("", "_all"))
    assert [file[-8:] for file in dense.files] == ["0.02.png"] * 2 and dense.protocol["fog level"] == "0.02"
    assert (len(every), len(every.boxes)) == (6, 24) and every.protocol["fog level"].startswith("all")


def test_a_target_needs_no_labels(root):
    shutil.rmtree(root / "cityscapes/gtFine")
    assert len(open_dataset("daod_foggy_cityscapes_train", labels=False)) == 2
    assert len(open_dataset("daod_bdd100k_daytime_train").boxes) == 7
    assert len(open_dataset("daod_bdd100k_daytime_train", labels=False).boxes) == 0


@pytest.mark.parametrize("release", ["2018", "2020", "per-image files"])
def test_bdd100k_releases_read_alike(empty_root, release):
    miniature.write_bdd100k(empty_root / "bdd100k", np.random.default_rng(0), release)
    day, night = (open_dataset(f"daod_bdd100k_{time}_val") for time in ("daytime", "night"))
    assert [file[-5] for file in day.files] == ["a", "b", "c"] and day.box_counts() == dict.fromkeys(SEVEN, 1)
    assert day.boxes[1].tolist() == [10, 5.5, 18, 30] and day.protocol["label release"] == release
    assert day.box_classes[day.crowd].tolist() == [3] * (release == "2020")
    assert (len(night), night.box_classes.tolist()) == (1, [0])


def test_bdd100k_with_images_and_labels_in_one_folder(empty_root):
    bdd100k = empty_root / "bdd100k"
    miniature.write_bdd100k(bdd100k, np.random.default_rng(0), "per-image files")
    for part in ("images", "labels"):
        shutil.copytree(bdd100k / part / "100k", bdd100k / "100k", dirs_exist_ok=True)
        shutil.rmtree(bdd100k / part)
    dataset = open_dataset("daod_bdd100k_daytime_val")
    assert (len(dataset), dataset.box_counts()) == (3, dict.fromkeys(SEVEN, 1))


@needs_shared("formats")
def test_the_real_2020_sample_by_day(empty_root):
    empty_root.mkdir()
    (empty_root / "bdd100k").symlink_to(SHARED / "formats/bdd100k_det20")
    dataset = open_dataset("daod_bdd100k_daytime_train")
    assert (len(dataset), len(dataset.boxes), dataset.box_counts()["car"]) == (1, 2, 2)


def test_a_bad_bdd100k_frame_is_named(root):
    path = root / "bdd100k/labels/bdd100k_labels_images_val.json"
    path.write_text(path.read_text().replace("5.5", "null", 1))
    with pytest.raises(DaodError, match=r"frame a\.jpg"):
        open_dataset("daod_bdd100k_daytime_val")


def test_sim10k_keeps_cars_and_counts_pixels_from_one(root):
    dataset = open_dataset("daod_sim10k")
    assert dataset.classes == ["car"] and dataset.boxes.tolist() == [[0, 10, 40, 48]] * 2


def test_detectron2_sees_the_benchmarks(root):
    first, second = DatasetCatalog.get("daod_cityscapes_car_val")
    assert (first["height"], first["width"], second["annotations"]) == (48, 96, [])
    assert first["annotations"] == [
        {"bbox": [20, 10, 28, 36], "bbox_mode": 0, "category_id": 0, "iscrowd": 0}
    ]
    assert MetadataCatalog.get("daod_bdd100k_night_val").thing_classes == SEVEN


@pytest.mark.parametrize("name", BENCHMARKS)
def test_missing_data_names_the_tree_and_the_archive(empty_root, name):
    with pytest.raises(DaodError, match=rf"expected {empty_root}/\w+/.*Download .*\.(zip|tgz)"):
        open_dataset(name)


@pytest.mark.parametrize(
    ("name", "folder", "archives_top"),
    [
        ("daod_bdd100k_night_val", "bdd100k", "bdd100k"),
        ("daod_cityscapes_val", "cityscapes", ""),
        ("daod_sim10k", "sim10k", ""),
    ],
)
def test_following_the_advice_on_unpacking_works(empty_root, tmp_path, name, folder, archives_top):
    with pytest.raises(DaodError) as error:
        open_dataset(name)
    place = Path(re.findall(r"unpack it in (\S+),", str(error.value))[0])
    miniature.write_all(tmp_path / "download")
    shutil.copytree(tmp_path / "download" / folder, place / archives_top)
    assert len(open_dataset(name).boxes) > 0


def test_the_cache_is_used_notices_changes_and_stays_out_of_the_data(root, tmp_path, monkeypatch):
    before, name = sorted(root.rglob("*")), "daod_cityscapes_val"
    first = open_dataset(name)
    with monkeypatch.context() as patch:
        patch.setattr("daod.data.benchmarks.layouts.read_cityscapes", None)
        np.testing.assert_equal(vars(open_dataset(name)), vars(first))
    assert sorted(root.rglob("*")) == before

    shutil.copy(*sorted((root / "cityscapes/gtFine/val").rglob("*instanceIds.png")))
    assert len(open_dataset(name).boxes) == 16
    (cache,) = (tmp_path / "cache/daod").iterdir()
    cache.write_bytes(cache.read_bytes()[:100])
    assert len(open_dataset(name).boxes) == 16
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))  # not a folder, so nothing can be written
    assert len(open_dataset(name).boxes) == 16


@given(
    st.lists(st.dictionaries(st.text(max_size=3), st.text('[],"é ', max_size=4), max_size=2)),
    st.sampled_from([None, 2]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_streaming_equals_parsing_whole(tmp_path_factory, items, indent, encoding):
    path = tmp_path_factory.mktemp("json") / "list.json"
    path.write_text(json.dumps(items, indent=indent, ensure_ascii=False), encoding)
    assert list(stream_json_list(path)) == items
    path.write_text(json.dumps(items, indent=indent)[:-1])
    with pytest.raises(DaodError, match="not valid JSON"):
        list(stream_json_list(path))


def test_parallel_parsing_keeps_the_order():
    files = [str(number) for number in range(50)]
    assert list(parse_all(int, files, per_task=3)) == list(zip(files, range(50), strict=True))


# Only sizes change, and the network gets narrower: every other setting is the config's own.
SMALL = {
    "MODEL.WEIGHTS": "",
    "MODEL.DEVICE": "cpu",
    "MODEL.PIXEL_STD": [255.0] * 3,  # random weights under frozen norms need small inputs
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 8,
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 8,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 2,
    "MODEL.DETR.ENCODER_LAYERS": 1,
    "MODEL.DETR.DECODER_LAYERS": 2,
    "MODEL.FPN.OUT_CHANNELS": 16,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 32,
    "MODEL.DETR.WIDTH": 64,
    "MODEL.DETR.FEEDFORWARD": 32,
    "MODEL.DETR.NUM_QUERIES": 10,
    "INPUT.MAX_SIZE_TRAIN": 96,
    "INPUT.MAX_SIZE_TEST": 96,
    "DATALOADER.NUM_WORKERS": 0,
    "SOLVER.IMS_PER_BATCH": 1,
    "SOLVER.ACCUMULATION_STEPS": 1,
    "ALDI.BURN_IN_IMS_PER_BATCH": 0,
    "TEACHER.SCORE_IMAGES": 0,
    "TEST.REPORT": False,
}
CONFIGS = sorted(ROOT.glob("configs/*_to_*/*.yaml")) + sorted(ROOT.glob("configs/ablations/*/*.yaml"))
CONFIGS = [path for path in CONFIGS if not path.name.startswith("distill")]  # which need a teacher


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_config_trains_and_evaluates(root, tmp_path, path):
    cfg = load_config(path, as_overrides(SMALL | {"OUTPUT_DIR": str(tmp_path / "run")}))
    cfg.SOLVER.MAX_ITER = 8 if cfg.MODEL.META_ARCHITECTURE == "MRT" else 2  # enough for every stage
    scores = train(cfg)
    shutil.rmtree(tmp_path / "run")
    (score,) = scores["student"].values()
    classes, fact = {
        "cityscapes_to_bdd100k": (7, "label release: 2018"),
        "sim10k_to_cityscapes": (1, "fog level: none"),
    }.get(path.parent.name, (8, "fog level: 0.02"))
    assert (
        len(score.classes) == classes
        and fact in score.table()
        and f"short side {1024 if path.stem == 'aldi' else 800}" in score.table()
    )
