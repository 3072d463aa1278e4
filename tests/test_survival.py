"""Runs in processes of their own that are killed, signalled, short of disk or given broken files."""

import gc
import io
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import (
    ROOT,
    TINY,
    assert_identical,
    every_method,
    finished,
    last_checkpoint,
    tiny_mrt,
    write_coco,
)

from daod import DaodError
from daod.config import as_overrides
from daod.engine import train
from daod.errors import reported


def exit_code(work):
    """Of `work` in a process group of its own. Forking saves the seconds that imports take."""

    def child():
        os.setsid()
        torch.set_num_threads(1)
        with reported():
            work()

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(120)
    return process.exitcode


def at_step(step, number):
    """Another process signals the whole group, as a terminal or Slurm does."""
    return lambda trainer: trainer.iter == step and subprocess.call(["sh", "-c", f"kill -{number:d} 0"])


def die_while_saving(content, stream):
    whole = io.BytesIO()
    torch.serialization.save(content, whole)
    stream.write(whole.getvalue()[: whole.tell() // 2])
    stream.flush()
    os.killpg(0, signal.SIGKILL)


def eventful(run_config, base, **more):
    settings = {
        "SOLVER.MAX_ITER": 8,
        "SOLVER.CHECKPOINT_PERIOD": 1,
        "DATASETS.TEST": (),
        "TEACHER.SCORE_IMAGES": 2,
    }
    if base is tiny_mrt:  # two steps per epoch, so that a checkpoint can hold partial sums
        settings |= {"MRT.STAGES.EPOCHS": (1, 1, 2), "MRT.RETRAIN.PERIOD": 1, "MODEL.DETR.DROPOUT": 0.1}
    else:
        settings |= {"TEACHER.BURN_IN": 0.5, "SOCCER.MIN_SIGMA": 0.01}
    return run_config(settings | more, base=base)


def assert_same_state(first, second):
    states = [last_checkpoint(cfg) for cfg in (first, second)]
    for state, cfg in zip(states, (first, second), strict=True):
        state["final"] = torch.load(Path(cfg.OUTPUT_DIR, "model_final.pth"))["model"]
    assert_identical(
        *(
            {key: state[key] for key in ("final", "model", "student", "optimizer", "hooks")}
            | {"optimizer": state["optimizer"]["state"]}
            for state in states
        )
    )


@every_method
def test_a_kill_at_every_step_and_in_every_save_changes_nothing(run_config, base):
    unbroken, broken = eventful(run_config, base), eventful(run_config, base)
    train(unbroken)

    def killed_while_saving():
        torch.save = die_while_saving
        train(broken, resume=True)

    for step in range(1, 8):
        kill = at_step(step, signal.SIGKILL)
        assert exit_code(killed_while_saving) == -signal.SIGKILL
        assert exit_code(lambda kill=kill: finished(broken, True, before_step=kill)) == -signal.SIGKILL
        assert last_checkpoint(broken)["iteration"] == step - 1
    assert exit_code(lambda: finished(broken, True, after_step=at_step(7, signal.SIGKILL))) == -signal.SIGKILL
    assert exit_code(killed_while_saving) == -signal.SIGKILL  # now of the final model
    train(broken, resume=True)
    assert_same_state(unbroken, broken)
    assert sorted(file.name for file in Path(broken.OUTPUT_DIR).glob("*.p*")) == [
        "checkpoint_0000007.pth",
        "checkpoint_0000008.pth",
        "model_final.pth",
    ]


@every_method
def test_sigterm_and_ctrl_c_to_every_process_save_and_exit(run_config, base, capfd):
    settings = {"SOLVER.CHECKPOINT_PERIOD": 100, "DATALOADER.NUM_WORKERS": 1}
    unbroken, broken = (eventful(run_config, base, **settings) for _ in range(2))
    for step, number in ((1, signal.SIGTERM), (5, signal.SIGINT)):
        stop = at_step(step, number)
        assert exit_code(lambda stop=stop: finished(broken, True, before_step=stop)) == 128 + number
        assert (
            capfd.readouterr().err == f"daod: stopped and saved after {step + 1} steps; go on with --resume\n"
        )
    train(unbroken), train(broken, resume=True)
    assert_same_state(unbroken, broken)


def test_a_full_disk_keeps_the_last_checkpoints(run_config, capfd):
    cfg = run_config({"SOLVER.CHECKPOINT_PERIOD": 1})

    def fill_the_disk(trainer):
        if trainer.iter == 2:
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    assert exit_code(lambda: finished(cfg, before_step=fill_the_disk)) == 1
    assert "checkpoint_0000003.pth: [Errno 27] File too large" in capfd.readouterr().err
    assert sorted(file.name[-5:] for file in Path(cfg.OUTPUT_DIR).glob("*.p*")) == ["1.pth", "2.pth"]
    assert finished(cfg, resume=True).start_iter == 2


def truncate(*files):
    """The header stays whole, so the checks before training pass."""
    for file in files:
        file.write_bytes(file.read_bytes()[:200])


@pytest.mark.parametrize("workers", [0, 1])
def test_undecodable_training_images_are_named_once_and_skipped(run_config, tmp_path, caplog, workers):
    source, target = (write_coco(tmp_path / name, seed=n) for n, name in enumerate(("day", "night"), 7))
    truncate(tmp_path / "day/1.png", tmp_path / "night/4.png")
    settings = {"DATASETS.TRAIN": str(source), "DATASETS.TARGET": str(target), "SOLVER.MAX_ITER": 7}
    settings |= {"DATALOADER.NUM_WORKERS": workers, "TEACHER.BURN_IN": 0.5, "TEACHER.SCORE_IMAGES": 6}
    assert train(run_config(settings))["teacher"]
    assert [caplog.text.count(f"Skipping {tmp_path / name}") for name in ("day/1.png", "night/4.png")] == [
        1,
        1,
    ]
    with pytest.raises(DaodError, match=r"over DATALOADER.MAX_BAD_IMAGES \(1\)"):
        train(run_config(settings | {"DATALOADER.MAX_BAD_IMAGES": 1}))
    truncate(*(tmp_path / "day").iterdir())
    with pytest.raises(DaodError, match="6 training images in a row"):
        train(run_config(settings))


def test_an_undecodable_test_image_is_an_error_that_costs_no_model(run_config, tmp_path):
    cfg = run_config({"DATASETS.TEST": str(write_coco(tmp_path / "val", seed=9))})
    truncate(tmp_path / "val/2.png")
    with pytest.raises(DaodError, match=r"2\.png: the image cannot be decoded"):
        train(cfg)
    assert Path(cfg.OUTPUT_DIR, "model_final.pth").exists()
    assert not Path(cfg.OUTPUT_DIR, "inference/results.json").exists()


@every_method
def test_steps_of_mixed_sizes_leave_nothing_behind(run_config, base, tmp_path, monkeypatch):
    monkeypatch.setattr("daod.engine.monitoring._REMEMBERED_STEPS", 20)
    source = write_coco(tmp_path / "mixed", sizes=((48, 64), (70, 50), (40, 90)))
    settings = {
        "DATASETS.TRAIN": str(source),
        "INPUT.MIN_SIZE_TRAIN": (24, 32, 40),
        "SOLVER.IMS_PER_BATCH": 1,
    }
    counts = {}

    def count(trainer):
        if trainer.iter in (45, 105):
            gc.collect()
            counts[trainer.iter] = (
                sys.getallocatedblocks(),
                sum(type(item) is torch.Tensor for item in gc.get_objects()),
            )

    finished(
        run_config(
            settings | {"SOLVER.MAX_ITER": 106, "MRT.STAGES.EPOCHS": (0, 0, 1), "MRT.MAE.DECAY": "none"},
            base=base,
        ),
        after_step=count,
    )
    assert counts[105][0] < counts[45][0] + 2000 and counts[105][1] <= counts[45][1]


def test_the_stress_script(datasets):
    config = [
        "--config-file",
        ROOT / "configs/demo.yaml",
        *map(str, as_overrides(TINY | datasets | {"SOLVER.MAX_ITER": 30})),
    ]
    printed = subprocess.check_output(
        [sys.executable, ROOT / "tools/stress.py", "--kills", "2", *config], text=True
    )
    assert "2 kills: identical" in printed and "MB after step" in printed
