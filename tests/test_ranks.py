"""Two real processes over gloo against one with the joint batch."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import ROOT, edit_json, every_method, tiny_mrt, write_coco


def run(cfg, *launcher):
    config = Path(cfg.OUTPUT_DIR, "input.yaml")
    config.write_text(cfg.dump())
    command = [sys.executable, *launcher, ROOT / "tests/rank_main.py", "--config-file", config]
    environment = os.environ | {"NAN_STEP": "3", "OMP_NUM_THREADS": "1"}
    result = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=300, check=False
    )
    assert result.returncode == 0, result.stderr
    assert "Step 3 is skipped: not finite: loss_cl" in result.stdout
    scores = json.loads(Path(cfg.OUTPUT_DIR, "inference/results.json").read_text())["teacher"]["val"][
        "metrics"
    ]
    return torch.load(max(Path(cfg.OUTPUT_DIR).glob("checkpoint_*"))), scores


@every_method
def test_two_ranks_equal_one_through_empty_images_stage_changes_and_a_nan(run_config, tmp_path, base):
    source = write_coco(tmp_path / "source")
    edit_json(source, lambda content: content.update(annotations=content["annotations"][:6]))
    settings = {"DATASETS.TRAIN": (str(source),), "SOLVER.OPTIMIZER": "SGD"}
    settings |= {"TEACHER.BURN_IN": 0.4, "SOLVER.MAX_ITER": 5} if base is not tiny_mrt else {}
    one, one_scores = run(run_config(settings, base=base))
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    two, two_scores = run(run_config(settings, base=base), *launcher)
    for part in ("model", "student"):
        torch.testing.assert_close(one[part], two[part], atol=1e-4, rtol=1e-3)
    assert two_scores == pytest.approx(one_scores, abs=0.1)
