"""One run to a folder, on the data that it began with, wherever the two are moved."""

import json
import multiprocessing
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import edit_json, finished, write_coco
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from daod import DaodError, load_config
from daod.data.dataset import DatasetBuilder
from daod.data.fingerprints import image_fingerprints, label_fingerprints
from daod.engine import evaluate_model, train
from daod.engine.output import locked, open_run
from daod.engine.run import build_trainer

FORK = multiprocessing.get_context("fork")


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def test_a_copied_run_goes_on_in_the_copy(run_config, tmp_path):
    train(run_config({"SOLVER.MAX_ITER": 1}, "original"))
    before = contents(tmp_path / "original")
    copy = shutil.copytree(tmp_path / "original", tmp_path / "copy")
    assert str(copy / "model_final.pth") == load_config(copy / "model_final.yaml").MODEL.WEIGHTS
    train(load_config(copy / "config.yaml", ["SOLVER.MAX_ITER", 2]), resume=True)
    assert contents(tmp_path / "original") == before
    assert (copy / "checkpoint_0000002.pth").exists()
    assert load_config(copy / "config.yaml", ["OUTPUT_DIR", "elsewhere"]).OUTPUT_DIR == "elsewhere"


def test_a_second_run_is_refused_until_the_first_is_killed(run_config):
    cfg = run_config({"SOLVER.MAX_ITER": 1})
    ours, theirs = FORK.Pipe()

    def first_run():
        with locked(cfg.OUTPUT_DIR):
            if not os.fork():  # a loader worker that outlives its run
                theirs.send("running")
                theirs.poll(60)
                os._exit(0)
            theirs.poll(60)

    process = FORK.Process(target=first_run)
    process.start()
    try:
        assert ours.poll(60)
        for second_run in (train, lambda cfg: open_run(cfg).__enter__()):
            with pytest.raises(DaodError, match="is writing to"):
                second_run(cfg)
        assert [file.name for file in Path(cfg.OUTPUT_DIR).iterdir()] == [".lock"]
        os.kill(process.pid, signal.SIGKILL)
        process.join()
        assert train(cfg)
    finally:
        ours.send("end")


def test_runs_of_one_process_keep_their_logs_apart(run_config):
    runs = [run_config({"SOLVER.MAX_ITER": 1, "SEED": seed}) for seed in (11, 22)]
    for cfg in runs:
        with open_run(cfg, quiet=True):
            train(cfg)
    first, second = (Path(cfg.OUTPUT_DIR, "log.txt").read_text() for cfg in runs)
    assert "Seed 11" in first and "Seed 22" not in first and "Seed 22" in second


def sets_in(root):
    return {"DATASETS.TRAIN": str(root / "day.json"), "DATASETS.TARGET": str(root / "night")}


def test_changed_data_is_named_and_moved_data_is_no_change(run_config, tmp_path):
    write_coco(tmp_path / "data/day", seed=5)
    write_coco(tmp_path / "data/night", seed=6)
    train(run_config(sets_in(tmp_path / "data") | {"SOLVER.MAX_ITER": 1}, "run"))

    def in_labels(change):
        return lambda root: edit_json(root / "day.json", change)

    def repaint(file):
        return lambda root: Image.new("RGB", (64, 48)).save(root / file)

    before = contents(tmp_path / "run")
    changes = {
        r"source, the labels changed for \S+/1.png\.": in_labels(lambda c: c["annotations"].pop(2)),
        r"labels changed for \S+/0.png\.": in_labels(lambda c: c["annotations"][0].update(category_id=3)),
        r"labels changed for \S+/2.png\.": in_labels(lambda c: c["annotations"][4].update(bbox=[1, 1, 9, 9])),
        r"labels changed for \S+/5.png\.": in_labels(lambda c: c["annotations"][11].update(iscrowd=1)),
        r"source, the content changed of \S+/3.png\.": repaint("day/3.png"),
        r"target, added: \S+/new.png\.": repaint("night/new.png"),
        r"target, added: \S+/copy.png\.": lambda root: shutil.copy(
            root / "night/5.png", root / "night/copy.png"
        ),
        r"target, removed: \S+/4.png\.": lambda root: (root / "night/4.png").unlink(),
    }
    for number, (message, change) in enumerate(changes.items()):
        root = shutil.copytree(tmp_path / "data", tmp_path / f"changed{number}")
        change(root)
        with pytest.raises(DaodError, match=message):
            build_trainer(run_config(sets_in(root), "run"), resume=True)
    assert contents(tmp_path / "run") == before

    moved = shutil.move(tmp_path / "data", tmp_path / "moved")
    (moved / "night/0.png").touch()
    (moved / "day.json").write_text(json.dumps(json.loads((moved / "day.json").read_text()), indent=4))
    assert finished(run_config(sets_in(moved), "run"), resume=True).start_iter == 1


def test_a_checkpoint_without_a_record_of_its_data_resumes(run_config):
    cfg = run_config({"SOLVER.MAX_ITER": 1}, "run")
    train(cfg)
    path = Path(cfg.OUTPUT_DIR, "checkpoint_0000001.pth")
    torch.save(torch.load(path) | {"records": {}}, path)
    Path(cfg.OUTPUT_DIR, "training_data.json").unlink()
    assert len(finished(run_config(folder="run"), resume=True).records["labelled_images"]) == 6


def test_a_model_remembers_the_images_that_it_and_its_start_were_trained_on(run_config, datasets, tmp_path):
    first = run_config({"SOLVER.MAX_ITER": 1})
    train(first)
    later = {
        "DATASETS.TRAIN": str(write_coco(tmp_path / "later", seed=7)),
        "MODEL.WEIGHTS": f"{first.OUTPUT_DIR}/model_final.pth",
    }
    second = run_config(later | {"SOLVER.MAX_ITER": 1})
    train(second)
    model = {"MODEL.WEIGHTS": f"{second.OUTPUT_DIR}/model_final.pth", "DATASETS.TRAIN": ()}

    leaky = write_coco(tmp_path / "leaky", seed=8)
    shutil.copy(Path(datasets["DATASETS.TRAIN"][0]).with_suffix("") / "2.png", tmp_path / "leaky/4.png")
    for run, settings in ((evaluate_model, model), (build_trainer, later)):
        with pytest.raises(DaodError, match=r"1 of 6 test images are also in the labelled .*leaky/4.png"):
            run(run_config(settings | {"DATASETS.TEST": str(leaky)}))

    target = {"DATASETS.TEST": datasets["DATASETS.TARGET"][0] + ".json"}
    (score,) = evaluate_model(run_config(model | target))["teacher"].values()
    assert "6 of 6 test images are also in the unlabelled" in score.protocol["overlap"]

    # For a file without the record, the source that its config names stands in.
    torch.save(torch.load(later["MODEL.WEIGHTS"]) | {"records": {}}, tmp_path / "old.pth")
    with pytest.raises(DaodError, match="1 of 6 test images"):
        evaluate_model(
            run_config(model | {"MODEL.WEIGHTS": str(tmp_path / "old.pth"), "DATASETS.TEST": str(leaky)})
        )


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "tif"])
def test_a_small_edit_in_the_middle_of_a_large_image_changes_its_fingerprint(tmp_path, suffix):
    pixels = np.random.default_rng(0).integers(256, size=(600, 600, 3), dtype=np.uint8)
    files = [str(tmp_path / f"{name}.{suffix}") for name in ("first", "same", "edited")]
    for file in files[:2]:
        Image.fromarray(pixels).save(file)
    pixels[300:304, 300:304] = 0
    Image.fromarray(pixels).save(files[2])
    first, same, edited = image_fingerprints(files)
    assert first == same != edited


BOXES = st.lists(st.tuples(st.integers(0, 2), st.sampled_from("ab"), st.integers(0, 3)), max_size=6)


@given(BOXES, BOXES, st.randoms())
def test_label_fingerprints_are_equal_where_the_sets_of_boxes_are(first, second, random):
    def fingerprints(boxes):
        builder = DatasetBuilder("set", "test")
        for image in range(3):
            builder.add_image(f"{image}.png", 20, 20)
        for image, name, x in random.sample(boxes, len(boxes)):
            builder.add_box(image, builder.add_class(name), (x, 0, 10, 10))
        return label_fingerprints(builder.build())

    def of_image(boxes, image):
        return sorted(box for box in boxes if box[0] == image)

    assert (fingerprints(first) == fingerprints(first)).all()
    expected = [of_image(first, image) == of_image(second, image) for image in range(3)]
    assert (fingerprints(first) == fingerprints(second)).tolist() == expected
