import json
import logging
import re
from pathlib import Path

import pytest
import torch
from helpers import (
    assert_identical,
    edit_json,
    every_method,
    finished,
    gradients,
    logged,
    snapshot,
    write_coco,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from daod import DaodError
from daod.engine import train
from daod.engine.run import build_trainer


def test_the_teacher_is_copied_after_burn_in_then_averaged(run_config):
    students, teachers = [], []

    def record(trainer):
        students.append(snapshot(trainer.student))
        teachers.append(snapshot(trainer.teacher))

    finished(run_config({"TEACHER.BURN_IN": 0.5, "TEACHER.EMA": 0.75}), after_step=record)
    for key, final in teachers[3].items():
        assert_identical(teachers[1][key], students[1][key])
        torch.testing.assert_close(
            final, 0.5625 * students[1][key] + 0.1875 * students[2][key] + 0.25 * students[3][key]
        )
    assert not any(key.startswith("alignment") for key in teachers[3])


def test_only_the_student_is_scored_during_burn_in(run_config, caplog):
    cfg = run_config({"TEACHER.BURN_IN": 0.5, "TEST.EVAL_PERIOD": 2, "TEST.MODELS": ("teacher", "student")})
    with caplog.at_level(logging.INFO):
        train(cfg)
    tables = [line.split() for line in caplog.messages if "AP50" in line]
    assert [(words[0], words[4]) for words in tables] == [
        ("Student", "2"),
        ("Teacher", "4"),
        ("Student", "4"),
    ]


def test_a_run_that_ends_in_burn_in_delivers_the_student(run_config):
    trainer = finished(run_config({"TEACHER.BURN_IN": 1.0, "DATASETS.TARGET": ()}))
    saved = torch.load(Path(trainer.cfg.OUTPUT_DIR, "model_final.pth"))
    assert saved["role"] == "student"
    assert_identical(saved["model"], {key: trainer.student.state_dict()[key] for key in saved["model"]})


@every_method
def test_accumulation_gives_the_same_gradient_and_one_teacher_update(run_config, base, tmp_path):
    source = write_coco(tmp_path / "source", sizes=((48, 64), (48, 52)))
    edit_json(source, lambda content: content.update(annotations=content["annotations"][:7]))
    common = {"SOLVER.IMS_PER_BATCH": 4, "SOLVER.MAX_ITER": 1, "DATASETS.TRAIN": (str(source),)}
    common |= {"MRT.STAGES.EPOCHS": (0, 0, 1), "SOLVER.OPTIMIZER": "SGD"}
    whole, split = (
        finished(run_config(common | {"SOLVER.ACCUMULATION_STEPS": n}, base=base)) for n in (1, 4)
    )
    assert all(value > 0 for name, (value, _) in whole.storage.latest().items() if name.startswith("loss"))
    torch.testing.assert_close(gradients(whole), gradients(split), atol=1e-5, rtol=1e-3)
    for role in ("student", "teacher"):
        torch.testing.assert_close(
            *(getattr(run, role).state_dict() for run in (whole, split)), atol=1e-6, rtol=1e-5
        )


def test_clipping_scales_all_gradients_to_one_norm(run_config):
    free, clipped = (
        gradients(finished(run_config({"SOLVER.MAX_ITER": 1, "SOLVER.CLIP_GRADIENTS.CLIP_VALUE": limit})))
        for limit in (1e9, 0.01)
    )
    norm = torch.cat([part.flatten() for part in free.values()]).norm()
    torch.testing.assert_close(
        clipped, {name: part * 0.01 / norm for name, part in free.items()}, atol=1e-9, rtol=1e-3
    )


def test_the_learning_rate_warms_up_and_drops(run_config):
    schedule = {"SOLVER.LR_SCHEDULER_NAME": "WarmupMultiStepLR", "SOLVER.STEPS": (3,), "SOLVER.BASE_LR": 0.01}
    trainer = finished(run_config(schedule | {"SOLVER.WARMUP_ITERS": 2, "SOLVER.WARMUP_FACTOR": 0.5}))
    rates = [rate for rate, _ in trainer.storage.history("lr").values()]
    assert rates == pytest.approx([0.005, 0.0075, 0.01, 0.001])
    assert {round(group["lr"], 6) for group in trainer.optimizer.param_groups} == {0.001, 0.002}


@every_method
def test_mixed_precision_keeps_fp32_weights_and_close_losses(run_config, base, monkeypatch):
    monkeypatch.setattr("daod.engine.trainer.autocast_dtype", lambda device: torch.bfloat16)
    exact, mixed = (
        finished(run_config({"SOLVER.AMP.ENABLED": on, "SOLVER.MAX_ITER": 1}, base=base))
        for on in (False, True)
    )
    losses = [run.storage.latest()["total_loss"][0] for run in (exact, mixed)]
    assert losses[0] != losses[1] and losses[0] == pytest.approx(losses[1], rel=0.1)
    assert {tensor.dtype for tensor in mixed.teacher.state_dict().values()} == {torch.float32}


def test_fp16_scales_the_loss_and_recovers_from_overflow(run_config, monkeypatch):
    monkeypatch.setattr("daod.engine.trainer.autocast_dtype", lambda device: torch.float16)
    cfg = run_config({"SOLVER.AMP.ENABLED": True, "SOLVER.MAX_ITER": 8, "SOLVER.IMS_PER_BATCH": 1})
    trainer = finished(cfg)
    assert trainer.step_applied and trainer.scaler.get_scale() > 1
    assert 0.1 < trainer.storage.latest()["grad_norm"][0] < 1000


def poison(trainer, steps):
    def spoil(module, inputs, losses):
        if module.training and trainer.iter in steps:
            losses["loss_intra_cls"] = losses["loss_intra_cls"] * torch.nan

    trainer.student.register_forward_hook(spoil)


def test_a_non_finite_step_is_skipped_and_named(run_config, caplog):
    states = []
    finished(
        run_config(),
        before_train=lambda trainer: poison(trainer, {1}),
        after_step=lambda trainer: states.append((snapshot(trainer.student), snapshot(trainer.teacher))),
    )
    assert "Step 1 is skipped: not finite: loss_intra_cls" in caplog.text
    assert_identical(states[0], states[1])
    assert all(tensor.isfinite().all() for state in states[-1] for tensor in state.values())


def test_a_non_finite_step_leaves_no_trace_in_batch_norms(run_config):
    def overflow(trainer):
        first = trainer.student.detector.backbone.bottom_up.res3[0].conv1
        first.register_forward_pre_hook(lambda _, inputs: inputs[0] * (torch.inf if trainer.iter == 1 else 1))

    trainer = finished(run_config({"MODEL.RESNETS.NORM": "BN"}), before_train=overflow)
    assert trainer.step_applied
    assert all(tensor.isfinite().all() for tensor in trainer.teacher.state_dict().values())
    assert trainer.teacher.backbone.bottom_up.res3[0].conv1.norm.running_mean.any()


def test_weights_that_overflow_are_not_saved(run_config):
    cfg = run_config({"SOLVER.BASE_LR": 1e38, "SOLVER.CHECKPOINT_PERIOD": 1, "SOLVER.WEIGHT_DECAY": 1e3})
    with pytest.raises(DaodError, match="diverged"):
        train(cfg)
    assert not list(Path(cfg.OUTPUT_DIR).glob("*.pth"))


@pytest.mark.parametrize(
    ("settings", "alarm"),
    [
        ({"SOCCER.PSEUDO_THRESHOLD": 1.0}, "almost no"),
        ({"TEST.DETECTIONS_PER_IMAGE": 40}, "far too many"),
        ({}, None),
    ],
)
def test_pseudo_labels_that_vanish_or_explode_are_reported(run_config, caplog, settings, alarm):
    train(run_config(settings))
    assert re.findall(r"Step 3: the teacher gives (.*) pseudo labels", caplog.text) == [alarm] * bool(alarm)


@pytest.mark.parametrize(
    ("training", "key"), [(True, "SOLVER.ACCUMULATION_STEPS"), (False, "TEST.IMS_PER_BATCH")]
)
def test_running_out_of_memory_names_the_key_to_change(run_config, training, key):
    def exhaust(module, inputs):
        if module.training == training:
            raise torch.OutOfMemoryError

    with pytest.raises(DaodError, match=key):
        finished(
            run_config({"TEST.MODELS": "student"}),
            before_train=lambda trainer: trainer.student.detector.backbone.register_forward_pre_hook(exhaust),
        )


def test_repeated_non_finite_steps_stop_the_run_without_a_model(run_config):
    cfg = run_config({"SOLVER.MAX_SKIPPED_STEPS": 2})
    with pytest.raises(DaodError, match="diverged: loss_intra_cls"):
        finished(cfg, before_train=lambda trainer: poison(trainer, {2, 3}))
    assert not Path(cfg.OUTPUT_DIR, "model_final.pth").exists()


def test_resume_keeps_a_drawn_seed_and_survives_a_truncated_checkpoint(run_config):
    cfg = run_config({"SEED": -1, "SOLVER.CHECKPOINT_PERIOD": 1})
    first = finished(cfg)
    older, newest = sorted(Path(cfg.OUTPUT_DIR).glob("checkpoint_*"))
    newest.write_bytes(newest.read_bytes()[:1000])
    second = finished(cfg, resume=True)
    assert (older.name, second.start_iter) == ("checkpoint_0000003.pth", 3)
    assert_identical(first.teacher.state_dict(), second.teacher.state_dict())


def test_a_finished_run_can_be_made_longer_without_going_back_a_stage(run_config):
    train(run_config({"TEACHER.BURN_IN": 0.75}, "run"))
    longer = finished(run_config({"TEACHER.BURN_IN": 0.75, "SOLVER.MAX_ITER": 8}, "run"), resume=True)
    assert [(stage.name, steps) for stage, steps in longer.schedule] == [
        ("burn-in", range(3)),
        ("adaptation", range(3, 8)),
    ]


def test_an_earlier_run_is_protected(run_config):
    train(run_config(folder="run"))
    with pytest.raises(DaodError, match="add --resume"):
        train(run_config(folder="run"))
    with pytest.raises(DaodError, match=r"TEACHER.EMA \(0.98 then, 0.5 now\)"):
        train(run_config({"TEACHER.EMA": 0.5}, "run"), resume=True)


def test_one_seed_gives_the_same_losses_with_any_number_of_workers(run_config):
    runs = [{"DATALOADER.NUM_WORKERS": 0}, {"DATALOADER.NUM_WORKERS": 2}, {"SEED": 2}]
    losses = [finished(run_config(run)).storage.history("total_loss").values() for run in runs]
    assert losses[0] == losses[1] != losses[2]


def test_logs_hold_counts_pictures_and_labelled_scores(run_config):
    cfg = run_config({"VIS_PERIOD": 2})
    train(cfg)
    events = EventAccumulator(cfg.OUTPUT_DIR).Reload()
    assert {"pseudo_labels/blue", "loss_inter_cls", "teacher/val/AP50-red"} <= set(events.Tags()["scalars"])
    assert [image.step for image in events.Images("views")] == [1, 3]
    assert len(list(Path(cfg.OUTPUT_DIR, "pictures").iterdir())) == 2
    counts = [value for key, value in logged(cfg.OUTPUT_DIR)[0].items() if key.startswith("pseudo_labels/")]
    assert sum(counts) == pytest.approx(cfg.TEST.DETECTIONS_PER_IMAGE)


def test_test_sets_do_not_change_the_model(run_config, datasets, tmp_path):
    two = (*datasets["DATASETS.TEST"], str(write_coco(tmp_path / "other" / "val", seed=5)))
    runs = [finished(run_config({"DATASETS.TEST": sets, "TEST.EVAL_PERIOD": 1})) for sets in ((), two)]
    assert_identical(*(torch.load(Path(run.cfg.OUTPUT_DIR, "model_final.pth"))["model"] for run in runs))
    results = json.loads(Path(runs[1].cfg.OUTPUT_DIR, "inference/results.json").read_text())
    assert len(results["teacher"]) == 2


@pytest.mark.parametrize("architecture", ["GeneralizedRCNN", "RetinaNet"])
def test_detectron2s_own_models_train(run_config, architecture):
    cfg = run_config({"MODEL.META_ARCHITECTURE": architecture, "MODEL.RETINANET.IN_FEATURES": ["p2", "p3"]})
    before = snapshot(build_trainer(cfg).teacher)
    assert "AP50" in train(cfg)["teacher"]["val"].metrics
    after = torch.load(Path(cfg.OUTPUT_DIR, "model_final.pth"))["model"]
    assert after.keys() == before.keys() and not all(torch.equal(before[key], after[key]) for key in after)
