import json
import shutil

import numpy as np
import pytest
import torch
from detectron2.data.datasets import register_coco_instances
from helpers import assert_identical, edit_json, tiny_config, write_coco
from PIL import ImageColor

from daod import DaodError
from daod.data import StepBatches, Stream, load_domains, open_dataset


def domains(train, target=(), test=()):
    entries = {"TRAIN": train, "TARGET": target, "TEST": test}
    return load_domains(
        tiny_config({f"DATASETS.{key}": tuple(map(str, paths)) for key, paths in entries.items()})
    )


def test_classes_are_matched_by_name_across_ids_order_and_case(tmp_path):
    source = write_coco(tmp_path / "source")
    edit_json(source, lambda content: content["categories"].insert(0, {"id": 0, "name": "unused"}))
    test = write_coco(tmp_path / "test", seed=1, categories={5: "BLUE", 6: "white", 7: "red"})
    loaded = domains([source], test=[test])
    assert loaded.classes == ["red", "green", "blue"]
    assert loaded.test[0].box_counts() == {"red": 4, "green": 0, "blue": 4}
    assert loaded.test[0].protocol["classes left out"] == "white"
    assert loaded.test[0].category_ids[::2] == [7, 5] and loaded.test[0].category_ids[1] not in (5, 6, 7)


def test_a_test_set_with_no_shared_class_is_an_error(tmp_path):
    with pytest.raises(DaodError, match="none of the model's"):
        domains([write_coco(tmp_path / "a")], test=[write_coco(tmp_path / "b", categories={1: "white"})])


def test_a_target_uses_every_image_and_no_label(tmp_path):
    labelled, bare = write_coco(tmp_path / "labelled", seed=1), write_coco(tmp_path / "bare", seed=2)
    edit_json(bare, lambda content: [content.pop(key) for key in ("annotations", "categories")])
    register_coco_instances("test_target", {}, str(labelled), str(tmp_path / "labelled"))
    targets = domains(
        [write_coco(tmp_path / "source")], [labelled, bare, tmp_path / "bare", "test_target"]
    ).target
    assert [(len(target), len(target.boxes)) for target in targets] == [(6, 0)] * 4


def test_a_registered_name_reads_like_its_file(tmp_path):
    path = write_coco(tmp_path / "set")
    register_coco_instances("test_registered", {}, str(path), str(tmp_path / "set"))
    by_name, by_path = open_dataset("test_registered"), open_dataset(str(path))
    for column in ("files", "image_ids", "classes", "category_ids", "boxes", "box_classes", "sizes"):
        np.testing.assert_array_equal(getattr(by_name, column), getattr(by_path, column))


def test_the_image_folder_can_be_named(tmp_path):
    path = write_coco(tmp_path / "labels" / "clear")
    shutil.move(tmp_path / "labels" / "clear", tmp_path / "fog")
    with pytest.raises(DaodError, match="::IMAGE_FOLDER"):
        domains([path])
    assert open_dataset(f"{path}::{tmp_path / 'fog'}").files[0] == str(tmp_path / "fog/0.png")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda c: c["images"][2].update(file_name="gone.png"), "gone.png: the image is missing"),
        (lambda c: c["images"][2].update(width=99), "2.png: the image is 64×48, but its labels say 99×48"),
        (lambda c: c["images"][1].update(id=10), "duplicate image id 10"),
        (lambda c: c["annotations"][0].update(category_id=2), "unknown category_id 2"),
        (lambda c: c["annotations"][0].update(bbox=[1, 2, 3]), "annotation 1 needs a bbox"),
        (lambda c: c["annotations"][0].update(bbox=[1, 2, 3, float("nan")]), "annotation 1 needs a bbox"),
        (lambda c: c["images"][0].pop("file_name"), "lacks the field 'file_name'"),
        (lambda c: c.update(annotations=[]), "no boxes"),
        (lambda c: c.pop("images"), "not a COCO file"),
    ],
)
def test_bad_labels_are_named_before_training(tmp_path, spoil, message):
    path = write_coco(tmp_path / "set")
    edit_json(path, spoil)
    with pytest.raises(DaodError, match=message):
        domains([path])


def test_test_images_in_the_source_are_refused_and_in_the_target_stated(tmp_path):
    source, test = write_coco(tmp_path / "source"), write_coco(tmp_path / "test", seed=1)
    assert "6 of 6" in domains([source], [tmp_path / "test"], [test]).test[0].protocol["overlap"]
    shutil.copy(tmp_path / "test/3.png", tmp_path / "source/1.png")
    with pytest.raises(DaodError, match=r"1 of 6 test images are also in .*test/3\.png"):
        domains([source], test=[test])


def test_only_the_sources_own_files_may_be_scored_as_the_training_set(tmp_path):
    source, other = write_coco(tmp_path / "source"), write_coco(tmp_path / "other", seed=1)
    assert "6 of 6" in domains([source], test=[source]).test[0].protocol["overlap"]
    copy = write_coco(tmp_path / "copy")
    for train, test in (([source], copy), ([source, other], other)):
        with pytest.raises(DaodError, match="6 of 6 test images are also in"):
            domains(train, [test], [test])


def test_further_labelled_streams_are_on_the_runs_classes_and_kept_out_of_the_test(tmp_path):
    few = str(write_coco(tmp_path / "few", seed=1, categories={1: "blue", 2: "red"}))
    settings = {"DATASETS.TRAIN": str(write_coco(tmp_path / "source")), "DATASETS.STREAMS": [["few", few]]}
    (stream,) = load_domains(tiny_config(settings)).streams["few"]
    assert stream.box_counts() == {"red": 6, "green": 0, "blue": 6}
    with pytest.raises(DaodError, match="test images are also in"):
        load_domains(tiny_config(settings | {"DATASETS.TEST": few}))


def loader(tmp_path, overrides):
    cfg = tiny_config(overrides)
    loaded = domains([tmp_path / "source.json"], [tmp_path / "source"])
    return StepBatches(cfg, {name: Stream(cfg, name, sets) for name, sets in loaded.streams.items()}, 32)


@pytest.mark.parametrize("crop", [False, True])
def test_boxes_follow_their_pixels(tmp_path, crop):
    write_coco(tmp_path / "source", sizes=((48, 64), (90, 60)))
    settings = {
        "INPUT.MIN_SIZE_TRAIN": (60, 100),
        "INPUT.CROP.ENABLED": crop,
        "SOLVER.TARGET_IMS_PER_BATCH": 3,
    }
    batches, colours = (
        loader(tmp_path, settings),
        [ImageColor.getrgb(name) for name in ("red", "green", "blue")],
    )
    for step in range(6):
        source, target = batches[step][0].values()
        assert (len(source), len(target)) == (2, 3) and not target.labels.valid.any()
        assert source.images.shape[2:] == target.images.shape[2:] and source.images.shape[3] % 32 == 0
        for image, slot in source.labels.valid.nonzero():
            x0, y0, x1, y1 = source.labels.boxes[image, slot].round().int()
            patch = source.images[image, :, y0 + 2 : y1 - 2, x0 + 2 : x1 - 2].flatten(1)
            assert (torch.tensor(colours[source.labels.classes[image, slot]]) == patch.T).all()


def test_an_epoch_holds_each_image_once_and_a_step_depends_on_its_number_alone(tmp_path):
    write_coco(tmp_path / "source")
    batches = loader(tmp_path, {})
    sums = [
        [int(image.sum()) for step in steps for image in batches[step][0]["source"].images]
        for steps in ((0, 1, 2), (3, 4, 5))
    ]
    assert len(set(sums[0])) == 6 and sorted(sums[0]) == sorted(sums[1]) and sums[0] != sums[1]
    assert_identical(batches[4][0]["target"].images, loader(tmp_path, {})[4][0]["target"].images)


@pytest.mark.parametrize(("filtering", "empty"), [(False, 5), (True, 0)])
def test_empty_images_are_kept_by_default_and_crowds_are_not_trained_on(tmp_path, filtering, empty):
    path = write_coco(tmp_path / "source")
    edit_json(path, lambda content: [box.update(iscrowd=1) for box in content["annotations"][2:]])
    source, _ = loader(
        tmp_path, {"SOLVER.IMS_PER_BATCH": 6, "DATALOADER.FILTER_EMPTY_ANNOTATIONS": filtering}
    )[0][0].values()
    assert (~source.labels.valid.any(1)).sum() == empty


def test_boxes_over_the_edge_are_clipped_and_empty_ones_dropped(tmp_path):
    path = write_coco(tmp_path / "set", count=1)
    content = json.loads(path.read_text())
    content["annotations"][0]["bbox"], content["annotations"][1]["bbox"] = [-4, 40, 14, 20], [5, 5, 0, 9]
    path.write_text(json.dumps(content))
    dataset = open_dataset(str(path))
    assert dataset.boxes.tolist() == [[0, 40, 10, 48]]
    assert [problem.fatal for problem in dataset.problems] == [False]
