"""Each stage's largest step is tried before training, and decides the accumulation."""

from pathlib import Path

import gpu_memory
import numpy as np
import pytest
from detectron2.data import transforms as T
from helpers import assert_identical, snapshot, tiny_aldi, tiny_config, tiny_dense, tiny_mrt
from hypothesis import given
from hypothesis import strategies as st

from daod import DaodError, load_config
from daod.data.streams import _training_geometry
from daod.engine.largest_batches import largest_size
from daod.engine.run import build_trainer
from daod.methods import SOCCER

CONFIG = tiny_config({"INPUT.MAX_SIZE_TRAIN": 100})
IMAGE = 48 * 64
BATCH = {"SOLVER.IMS_PER_BATCH": 4, "DATASETS.TEST": ()}


def test_a_run_whose_last_stage_would_not_fit_is_split_from_the_start(run_config, monkeypatch):
    passes = gpu_memory.install(monkeypatch, pixels_that_fit=6 * IMAGE)
    cfg = run_config(BATCH | {"SOLVER.MAX_ITER": 4}, base=tiny_mrt)
    trainer = build_trainer(cfg)
    assert load_config(Path(cfg.OUTPUT_DIR, "config.yaml")).SOLVER.ACCUMULATION_STEPS == 2
    tried = set(passes)
    passes.clear()
    trainer.train()
    assert {stage for stage, _ in passes} == {"source-only", "MAE", "teaching"}
    assert set(passes) <= tried


@pytest.mark.parametrize(("images", "expected"), [(10, 1), (8.5, 2), (2.1, 4)])
def test_a_margin_is_kept_while_the_batch_can_be_split(run_config, monkeypatch, images, expected):
    gpu_memory.install(monkeypatch, images * IMAGE)
    assert expected == build_trainer(run_config(BATCH)).cfg.SOLVER.ACCUMULATION_STEPS


@pytest.mark.parametrize(
    ("images", "settings", "message"),
    [(3, {"SOLVER.ACCUMULATION_STEPS": 1}, "set it to 4"), (1, {}, "even with SOLVER.ACCUMULATION_STEPS 4")],
)
def test_a_run_that_cannot_fit_is_refused_at_once(run_config, monkeypatch, images, settings, message):
    gpu_memory.install(monkeypatch, images * IMAGE)
    with pytest.raises(DaodError, match=message):
        build_trainer(run_config(BATCH | settings))


@pytest.mark.parametrize("base", [tiny_config, tiny_mrt, tiny_aldi, tiny_dense])
def test_the_trial_leaves_no_trace(run_config, base, monkeypatch, caplog):
    settings = {"MODEL.RESNETS.NORM": "BN"}
    untried = build_trainer(run_config(settings, base=base))
    passes = gpu_memory.install(monkeypatch, 100 * IMAGE)
    tried = build_trainer(run_config(settings, base=base))
    assert len(passes) >= len(tried.schedule) - 1 and "Cannot try" not in caplog.text
    assert_identical(snapshot(tried.student), snapshot(untried.student))
    assert_identical(list(tried.student.buffers()), list(untried.student.buffers()))
    assert all(parameter.grad is None for parameter in tried.student.parameters())


def test_a_step_that_needs_its_hooks_is_not_refused(run_config, monkeypatch, caplog):
    gpu_memory.install(monkeypatch, 100 * IMAGE)
    monkeypatch.setattr(SOCCER, "losses", lambda self, inputs: self.set_by_a_hook)
    build_trainer(run_config())
    assert "Cannot try beforehand" in caplog.text


@given(
    sizes=st.lists(st.tuples(st.integers(30, 90), st.integers(30, 90)), min_size=1, max_size=3),
    crop=st.sampled_from(
        [
            ("around_objects", [40, 50]),
            ("absolute", [50, 20]),
            ("absolute_range", [20, 24]),
            ("relative", [0.5, 1.0]),
            ("relative_range", [0.7, 0.5]),
        ]
    ),
    probability=st.sampled_from([0.0, 0.5, 1.0]),
    before=st.sampled_from([(), (40, 60)]),
    short_sides=st.sampled_from([(0,), (30, 48)]),
)
def test_the_largest_size_bounds_what_the_loader_gives(sizes, crop, probability, before, short_sides):
    cfg = CONFIG.clone()
    cfg.INPUT.MIN_SIZE_TRAIN = short_sides
    cfg.INPUT.CROP.update(
        ENABLED=probability > 0, TYPE=crop[0], SIZE=crop[1], PROB=probability, MIN_SIZES=before
    )
    geometry = _training_geometry(cfg)
    np.random.seed(0)
    seen = []
    for size in sizes * 30:
        view = T.AugInput(np.zeros((*size, 3), np.uint8), boxes=np.zeros((0, 4)))
        geometry(view)
        seen.append(view.image.shape[:2])
    ratio = np.max(seen, 0) / largest_size(cfg, np.array(sizes))
    assert (ratio > 0.6).all() and (ratio < 1.04).all()  # a crop's sides are rounded before it is enlarged
