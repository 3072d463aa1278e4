"""The default recipe as a whole."""

import json
import re
import signal
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, assert_identical, finished, tiny_dense
from PIL import Image

import daod
from daod import DaodError, load_config
from daod.config import as_overrides
from daod.data import load_domains
from daod.engine.stages import lay_out
from daod.engine.work import TimeLeft, Work
from daod.errors import Stopped
from daod.methods import Stage
from daod.modeling import DINOv2
from daod.recipes.catalog import RECIPES, starting_config
from daod.recipes.foundation import Estimator, cache_gib
from daod.recipes.running import choices

sys.path.insert(0, str(ROOT / "tools"))
from demo_scenes import write_split


def test_adapting_beats_the_source_alone_at_equal_steps(tmp_path, tiny_dinov2):
    rng = np.random.default_rng(1)
    sets = {
        "source": write_split(tmp_path / "clear", 150, rng, fog=False, labelled=True),
        "target": write_split(tmp_path / "fog", 60, rng, fog=True, labelled=False),
        "val": write_split(tmp_path / "test", 60, rng, fog=True, labelled=True),
    }
    for file in [*tmp_path.glob("fog/**/*.png"), *tmp_path.glob("test/**/*.png")]:
        noisy = np.array(Image.open(file)) + rng.normal(0, 45, (96, 96, 1))
        Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(file)
    small = {
        "MODEL.DEVICE": "cpu",
        "MODEL.WEIGHTS": tiny_dinov2,
        "MODEL.DENSE.WIDTH": 32,
        "MODEL.DENSE.FINE_WIDTH": 32,
        "INPUT.MIN_SIZE_TEST": 98,
        "INPUT.VIEWS.SIZE": 70,
        "INPUT.VIEWS.TARGET_SCALES": (0.8, 1.2),  # shrinking would average the noise away, which is the shift
        "SOLVER.MAX_ITER": 250,
        "TEACHER.SCORE_IMAGES": 0,
        "TEST.REPORT": False,
    }
    scores = []
    for burn_in in (1.0, 0.625):
        output = tmp_path / f"burn_in_{burn_in}"
        daod.adapt(**sets, output=output, overrides=as_overrides(small | {"TEACHER.BURN_IN": burn_in}))
        results = json.loads((output / "inference/results.json").read_text())
        scores.append(results["teacher"]["test"]["metrics"]["AP50"])
    assert scores[1] > scores[0] + 5
    assert daod.evaluate(output / "model_final.pth", sets["val"]).metrics["AP50"] == pytest.approx(
        scores[1], abs=1.5
    )


def test_a_stop_at_every_step_resumes_exactly_whatever_is_cached(run_config, monkeypatch, tmp_path):
    settings = {"SOLVER.MAX_ITER": 6, "SOLVER.AMP.ENABLED": True, "TEACHER.SCORE_IMAGES": 2}
    whole = finished(run_config(settings, base=tiny_dense))
    cfg = run_config(settings | {"DATALOADER.NUM_WORKERS": 1}, "stopped", tiny_dense)
    for step in range(6):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / f"cache{step // 2}"))
        with pytest.raises(Stopped):
            finished(cfg, resume=True, before_step=lambda _: signal.raise_signal(signal.SIGTERM))
    resumed = finished(cfg, resume=True)
    assert whole.inputs[0].target.labels.valid.any()
    for role in ("student", "teacher"):
        assert_identical(getattr(whole, role).state_dict(), getattr(resumed, role).state_dict())


def test_the_backbone_sees_each_view_and_image_once_and_a_second_run_none(run_config, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    seen, compute = [], DINOv2._map
    monkeypatch.setattr(
        DINOv2, "_map", lambda self, images: seen.append(images.sum().item()) or compute(self, images)
    )
    settings = {"SOLVER.MAX_ITER": 12, "TEST.REPORT": True, "VIS_PERIOD": 12}
    first = finished(run_config(settings, base=tiny_dense))
    assert len(seen) == len(set(seen)) > 6 + 3
    seen.clear()
    finished(run_config(settings, base=tiny_dense))
    assert not seen
    before = json.loads(Path(first.cfg.OUTPUT_DIR, "report/before.json").read_text())
    assert before["steps"] == 6 and "AP50" in before["scores"]["val"]["metrics"]


def test_the_first_stage_is_blind_to_the_target_and_each_stage_lowers_its_rate(run_config, datasets):
    teachers = []

    def record(trainer):
        if trainer.iter == 3:
            teachers.append(trainer.teacher.head.cls_score.weight.clone())

    for target in ("DATASETS.TARGET", "DATASETS.TEST"):
        cfg = run_config({"SOLVER.MAX_ITER": 8, "DATASETS.TARGET": datasets[target]}, base=tiny_dense)
        trainer = finished(cfg, after_step=record)
    assert_identical(*teachers)
    rates = [rate / 0.002 for rate, _ in trainer.storage.history("lr").values()]
    assert rates == pytest.approx([1, 1, 1, 0.525] + [0.4] * 4)


@pytest.fixture
def plan(datasets, monkeypatch):
    domains = load_domains(tiny_dense(datasets))
    monkeypatch.setattr("daod.recipes.foundation._matrix_speed", lambda cfg: 700)

    def make(size=(360, 640), box=20.0, images=1000, minutes=None):
        (source,) = domains.source
        boxes = np.tile([0, 0, box, box], (len(source.boxes), 1))
        source = replace(source, files=[""] * images, sizes=np.tile(size, (images, 1)), boxes=boxes)
        own = replace(domains, source=[source], target=[source])
        cfg = load_config(starting_config("default", "cpu"), ["MODEL.DEVICE", "cpu", "DATASETS.TRAIN", "day"])
        cfg.merge_from_list(as_overrides(choices(cfg, RECIPES["default"], own, {}, minutes)))
        return cfg, own

    return make


def test_the_size_follows_the_images_and_their_objects(plan):
    for arguments, short in ((((360, 640), 20), 560), (((120, 160), 20), 252), (((3000, 4000), 20), 0)):
        assert short == plan(*arguments)[0].INPUT.MIN_SIZE_TEST


def test_20000_images_need_no_more_cache_or_time_than_1000(plan):
    few, many = (plan(images=images) for images in (1000, 20_000))
    assert cache_gib(*many) < 1.01 * cache_gib(*few) < few[0].DATALOADER.CACHE_GIB
    assert Estimator(*few).minutes(few[0]) == pytest.approx(Estimator(*many).minutes(many[0]), rel=0.01)


def test_a_budget_is_filled_and_one_that_is_too_small_is_refused(plan):
    for minutes in (3, 10, 40):
        cfg, domains = plan(minutes=minutes)
        assert 0.85 * minutes < Estimator(cfg, domains).minutes(cfg) <= minutes
    with pytest.raises(DaodError, match=r"0\.1 minutes are too few"):
        plan(minutes=0.1)


def test_an_estimate_counts_the_later_dearer_stages(run_config, monkeypatch):
    clock = iter([0.0, 8.0])
    monkeypatch.setattr("daod.engine.work.time.perf_counter", lambda: next(clock))
    schedule = lay_out([Stage("cheap", 0), Stage("dear", 10, cost=4)], 20, 20)
    assert TimeLeft(Work.of(run_config(), None, schedule), 0).seconds(4) == 2 * (6 + 40)


def test_without_a_network_it_says_how_to_supply_the_weights(datasets, tmp_path, monkeypatch):
    def unreachable(*_):
        raise OSError("no route")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    with pytest.raises(
        DaodError, match=re.escape("model.safetensors on another machine") + ".*MODEL.WEIGHTS"
    ):
        daod.adapt(datasets["DATASETS.TRAIN"], datasets["DATASETS.TARGET"], tmp_path / "out")
