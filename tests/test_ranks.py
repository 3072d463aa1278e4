"""Real processes over gloo, started in each way that users have."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import ROOT, edit_json, last_checkpoint, tiny_aldi, tiny_config, tiny_mrt, write_coco

TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
SPAWN = ["--num-gpus", "2", "--dist-url", "auto"]


def start(cfg, accident, flags=(), launcher=()):
    config = Path(cfg.OUTPUT_DIR, "input.yaml")
    if not config.exists():
        config.write_text(cfg.dump())
    command = [sys.executable, *launcher, ROOT / "tests/rank_main.py", "--config-file", config, *flags]
    environment = os.environ | {"ACCIDENT": accident, "OMP_NUM_THREADS": "1"}
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def ended(process, code=0):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == code, output
    return output


def start_two_machines(cfg, accident):
    with socket.create_server(("127.0.0.1", 0)) as free:
        flags = ["--num-machines", "2", "--dist-url", f"tcp://127.0.0.1:{free.getsockname()[1]}"]
    return [start(cfg, accident, [*flags, "--machine-rank", str(machine)]) for machine in range(2)]


def assert_same_run(first, second):
    saved = [last_checkpoint(cfg) for cfg in (first, second)]
    for part in ("model", "student"):
        torch.testing.assert_close(saved[0][part], saved[1][part], atol=1e-4, rtol=1e-3)
    results = [
        json.loads(Path(cfg.OUTPUT_DIR, "inference/results.json").read_text()) for cfg in (first, second)
    ]
    one, two = (result["teacher"]["val"]["metrics"] for result in results)
    assert two == pytest.approx(one, abs=0.1)


@pytest.mark.parametrize(
    ("base", "start_two"),
    [
        (tiny_config, lambda *job: [start(*job, launcher=TORCHRUN)]),
        (tiny_mrt, lambda *job: [start(*job, SPAWN)]),
        (tiny_aldi, start_two_machines),
    ],
    ids=["SOCCER-torchrun", "MRT-num-gpus", "ALDI-num-machines"],
)
def test_two_ranks_equal_one_through_empty_images_stage_changes_and_a_nan(
    run_config, tmp_path, base, start_two
):
    source = write_coco(tmp_path / "source")
    edit_json(source, lambda content: content.update(annotations=content["annotations"][:6]))
    settings = {"DATASETS.TRAIN": (str(source),), "SOLVER.OPTIMIZER": "SGD", "TEACHER.SCORE_IMAGES": 4}
    settings |= {"TEACHER.BURN_IN": 0.4, "SOLVER.MAX_ITER": 5} if base is not tiny_mrt else {}
    one, two = (run_config(settings, base=base) for _ in range(2))
    outputs = [*map(ended, [start(one, "nan"), *start_two(two, "nan")])]
    assert all("Step 3 is skipped: not finite: loss_cl" in output for output in outputs[:2])
    assert_same_run(one, two)
    # Every rank holds the same teacher and the same thresholds or σ.
    torch.testing.assert_close(
        *(torch.load(Path(two.OUTPUT_DIR, f"rank{n}.pt")) for n in range(2)), rtol=0, atol=0
    )
    found = [
        json.loads(next(Path(cfg.OUTPUT_DIR, "inference").glob("*detections.json")).read_text())
        for cfg in (one, two)
    ]
    assert [box["image_id"] for box in found[0]] == [box["image_id"] for box in found[1]]


def test_a_signal_stops_all_ranks_and_the_run_resumes_on_fewer(run_config):
    one, two = (run_config({"SOLVER.OPTIMIZER": "SGD"}, base=tiny_mrt) for _ in range(2))
    unbroken = start(one, "none")
    output = ended(start(two, "signal", SPAWN), 128 + signal.SIGTERM)
    assert "stopped and saved after" in output and "Traceback" not in output
    assert 3 <= last_checkpoint(two)["iteration"] < 7
    ended(start(two, "none", ["--resume"])), ended(unbroken)
    assert_same_run(one, two)


def test_a_dead_rank_ends_the_job(run_config):
    spawned, launched = start(run_config(), "death", SPAWN), start(run_config(), "death", launcher=TORCHRUN)
    assert "rank 1 was killed by SIGKILL" in ended(spawned, 1)
    assert "SIGKILL" in ended(launched, 1)
