import signal
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import OFFLINE, ROOT, assert_identical, tiny_config, tiny_dense, tiny_mrt, write_coco

from daod import DaodError, Predictor, load_config
from daod.cli import main
from daod.config import as_overrides
from daod.data import load_domains
from daod.engine import train
from daod.engine.run import build_trainer
from daod.errors import Stopped
from daod.recipes.adapt import adapt
from daod.recipes.catalog import RECIPES, starting_config
from daod.recipes.progress import Progress
from daod.recipes.running import choices


@pytest.mark.parametrize("method", ["default", "rcnn", "SOCCER", "mrt", "ALDI"])
def test_adapt_trains_resumes_and_leaves_a_config_that_repeats_it(
    tmp_path, monkeypatch, capsys, method, tiny_dinov2
):
    for seed, name in enumerate(("day", "night, 2027", "val")):
        write_coco(tmp_path / name, seed=seed)
    monkeypatch.chdir(tmp_path)
    command = [
        "adapt",
        "--source",
        "day.json",
        "--target",
        "night, 2027",
        "--val",
        "val.json",
        "--output",
        "out",
        "--method",
        method,
        *OFFLINE,
    ]
    if method == "default":
        command[command.index("MODEL.WEIGHTS") + 1] = tiny_dinov2
    main(command)
    printed = capsys.readouterr().out
    assert "6 images of red, green, blue" in printed and "TEACHER.EMA" in printed and "AP50-red" in printed
    first = torch.load("out/model_final.pth")["model"]
    Path("out/checkpoint_0000004.pth").unlink()
    main(command)
    assert "Resuming after 3 steps" in capsys.readouterr().out
    monkeypatch.chdir(ROOT)
    train(load_config(tmp_path / "out/config.yaml", ["OUTPUT_DIR", str(tmp_path / "again")]))
    for folder in ("out", "again"):
        assert_identical(torch.load(tmp_path / folder / "model_final.pth")["model"], first)


SHORT = ["MODEL.DEVICE", "cpu", "SOLVER.MAX_ITER", "2", "TEST.REPORT", "False", "SOLVER.AMP.ENABLED", "False"]


def detections(model, image):
    found = Predictor(model, threshold=0.0)(image)
    assert len(found.scores) > 0
    return found.boxes.tolist(), found.scores.tolist(), found.names


@pytest.mark.parametrize(
    ("base", "file"),
    [(tiny_config, "model_final.pth"), (tiny_mrt, "checkpoint_0000001.pth"), (tiny_dense, "model_final.pth")],
)
def test_at_a_rate_of_zero_a_trained_model_keeps_its_detections(run_config, datasets, tmp_path, base, file):
    first = run_config({"SOLVER.MAX_ITER": 1, "DATASETS.RENAME": [["blue", "navy"]]}, base=base)
    train(first)
    model = Path(first.OUTPUT_DIR, file)
    # Other classes, in another order, on images of another size.
    source = write_coco(tmp_path / "day", 4, 7, {1: "Blue", 2: "white", 3: "red"}, sizes=((150, 130),))
    image = tmp_path / "day/0.png"
    still = [*SHORT, "MODEL.WEIGHTS", str(model), "SOLVER.BASE_LR", "0", "TEACHER.SCORE_IMAGES", "2"]

    adapt(source, datasets["DATASETS.TARGET"], tmp_path / "adapted", overrides=still)
    assert detections(tmp_path / "adapted/model_final.pth", image) == detections(model, image)
    adapt(source, datasets["DATASETS.TARGET"], tmp_path / "adapted", overrides=still)  # which resumes

    saved = load_config(tmp_path / "adapted/config.yaml", ["OUTPUT_DIR", str(tmp_path / "repeated")])
    assert build_trainer(saved).cfg.dump() == saved.dump()

    still += ["DATASETS.TRAIN", datasets["DATASETS.TRAIN"], "DATASETS.RENAME", [["blue", "navy"]]]
    still += ["OUTPUT_DIR", str(tmp_path / "trained"), "SOLVER.WARMUP_ITERS", 0]
    train(load_config(ROOT / "configs/quick/rcnn_source_only.yaml", still))
    assert detections(tmp_path / "trained/model_final.pth", image) == detections(model, image)


def test_given_keys_win_over_a_trained_model_and_a_method_must_suit_it(run_config, datasets, tmp_path):
    first = run_config({"SOLVER.MAX_ITER": 1})
    train(first)
    sets = datasets["DATASETS.TRAIN"], datasets["DATASETS.TARGET"]
    given = [*SHORT, "MODEL.WEIGHTS", f"{first.OUTPUT_DIR}/model_final.pth", "INPUT.MIN_SIZE_TEST", "60"]
    given += ["MODEL.ANCHOR_GENERATOR.SIZES", "[[9], [40]]", "DATASETS.CLASSES", "green"]
    adapt(*sets, tmp_path / "out", overrides=given)
    predictor = Predictor(tmp_path / "out/model_final.pth")
    assert (predictor.classes, list(predictor.cfg.INPUT.MIN_SIZE_TRAIN)) == (["green"], [60])
    assert predictor.cfg.MODEL.ANCHOR_GENERATOR.SIZES == [[9], [40]]
    with pytest.raises(DaodError, match="MRT cannot train PaddedRCNN"):
        adapt(*sets, tmp_path / "other", method="mrt", overrides=given)


def test_several_sets_are_all_used_and_a_stop_advises_the_same_command(tmp_path, monkeypatch, capsys):
    sets = [write_coco(tmp_path / f"set{seed}", count=seed + 1, seed=seed) for seed in range(6)]
    monkeypatch.setattr(Progress, "before_step", lambda _: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(Stopped, match="after 1 steps; the same command goes on"):
        adapt(sets[:2], sets[2:4], tmp_path / "out", sets[4:], overrides=OFFLINE)
    printed = capsys.readouterr().out
    assert "3 images of red" in printed and "7 images" in printed
    assert len(load_config(tmp_path / "out/config.yaml").DATASETS.TEST) == 2


def test_a_missing_path_ends_in_one_line(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["adapt", "--source", "nowhere", "--target", str(tmp_path), "--output", str(tmp_path / "out")])
    assert (
        capsys.readouterr().err.startswith("daod: error: nowhere: neither")
        and not (tmp_path / "out").exists()
    )


@pytest.fixture
def plan(datasets, monkeypatch):
    domains = load_domains(tiny_config(datasets))

    def make(size, box, images=1000, method="rcnn", gib=80, given=None):
        monkeypatch.setattr(
            torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=gib << 30)
        )
        (source,), device = domains.source, "cuda" if gib else "cpu"
        boxes = np.tile([0, 0, *box], (len(source.boxes), 1))
        source = replace(source, files=[""] * images, sizes=np.tile(size, (images, 1)), boxes=boxes * 1.0)
        cfg = load_config(starting_config(method, device), ["MODEL.DEVICE", device])
        chosen = choices(
            cfg, RECIPES[method], replace(domains, source=[source], target=[source]), given or {}
        )
        cfg.merge_from_list(as_overrides(chosen))
        return cfg

    return make


def test_sizes_and_anchors_follow_the_objects(plan):
    for cfg, sizes, anchor in (
        (plan((1080, 1920), (200, 200)), (640, 1138), 32),
        (plan((3000, 4000), (20, 20)), (1024, 1365), 8),  # small objects need the pixels
        (plan((360, 640), (12, 12)), (360, 640), 16),  # but enlarging adds none
        (plan((1080, 1920), (200, 200), gib=0), (360, 640), 32),
        (plan((3000, 4000), (20, 20), gib=0), (1800, 2400), 16),  # in crops, or they would vanish
    ):
        assert (sizes, [anchor]) == (
            (cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST),
            cfg.MODEL.ANCHOR_GENERATOR.SIZES[0],
        )
    assert plan((600, 800), (20, 100)).MODEL.ANCHOR_GENERATOR.ASPECT_RATIOS == [[0.5, 1, 5]]
    assert plan((1080, 1920), (30, 30), given={"INPUT.MIN_SIZE_TEST": 270}).MODEL.ANCHOR_GENERATOR.SIZES[
        0
    ] == [8]


def test_schedule_and_batch_follow_the_data_and_the_device(plan):
    few, many = (plan((600, 800), (50, 50), images) for images in (50, 50_000))
    assert (few.SOLVER.MAX_ITER, many.SOLVER.MAX_ITER) == (
        2000,
        20_000,
    ) and few.TEACHER.EMA < many.TEACHER.EMA
    for method in RECIPES.keys() - {"default"}:
        large, cpu = (plan((1024, 2048), (9, 9), method=method, gib=gib) for gib in (140, 0))
        assert (large.MODEL.RESNETS.DEPTH, cpu.MODEL.RESNETS.DEPTH) == (50, 18)
