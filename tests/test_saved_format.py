"""Released files must open in every later release. Each release's own code writes the files for these tests.

If one fails, raise FORMAT_VERSION and add a migration.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, finished
from released_run import RUNS

import daod
from daod.checkpoint.weight_files import read_file
from daod.engine import train
from daod.modeling import StockDetector

RELEASES = {"format 1": "0d5c3d0"}


@pytest.fixture(scope="module", params=RELEASES.values(), ids=RELEASES)
def released(request, datasets, tmp_path_factory):
    archive = subprocess.run(["git", "archive", request.param], cwd=ROOT, capture_output=True, check=False)
    if archive.returncode:
        pytest.skip("the git history is absent")
    code, output = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("released_runs")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(code, filter="data")
    script = code / "tests/released_run.py"
    script.write_text((ROOT / "tests/released_run.py").read_text())
    environment = os.environ | {"PYTHONPATH": str(code), "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, script, output, json.dumps(datasets)], env=environment, check=True)
    return output


def test_released_files_give_the_same_boxes_and_resume(released, datasets):
    image = Path(datasets["DATASETS.TARGET"][0], "0.png")
    for name in RUNS:  # in one test, so that one worker runs the release
        whole, stopped = released / name / "whole", released / name / "stopped"
        facts = torch.load(whole / "facts", weights_only=False)
        for file, expected in facts["found"].items():
            predictor = daod.Predictor(whole / file, threshold=0.0)
            assert isinstance(predictor.detector, StockDetector) == (name == "RetinaNet")
            found = predictor(image)
            assert found.names == expected["names"] != []
            np.testing.assert_allclose(found.boxes, expected["boxes"], atol=1e-2)
            np.testing.assert_allclose(found.scores, expected["scores"], atol=1e-4)
            assert read_file(whole / file)["threshold"] == (0.3 if name == "MRT" else 0.5)

        trainer = finished(daod.load_config(stopped / "config.yaml"), resume=True)
        losses = [loss for loss, _ in trainer.storage.history("total_loss").values()]
        assert losses == pytest.approx(facts["losses"], rel=1e-3)
        student = {key.removeprefix("detector."): tensor for key, tensor in facts["student"].items()}
        torch.testing.assert_close(trainer.student.state_dict(), student, atol=1e-3, rtol=1e-3)


def test_todays_layout(run_config):
    cfg = run_config({"SOLVER.MAX_ITER": 1})
    train(cfg)
    model, checkpoint = (
        torch.load(Path(cfg.OUTPUT_DIR, name), weights_only=True)
        for name in ("model_final.pth", "checkpoint_0000001.pth")
    )
    assert set(model) == {
        *("format_version", "model", "config", "classes", "role"),
        *("threshold", "source_statistics", "records"),
    }
    assert set(checkpoint) - set(model) >= {"iteration", "planned_steps", "student", "optimizer", "scaler"}
    assert (model["format_version"], model["role"], model["threshold"]) == (2, "teacher", 0.5)

    labels = json.loads(Path(cfg.DATASETS.TRAIN[0]).read_text())
    sides = [box["area"] ** 0.5 / 48 for box in labels["annotations"] if box["category_id"] == 3]
    green = model["source_statistics"]["green"]
    assert green["boxes_per_image"] == pytest.approx(4 / 6)
    assert green["sizes"][2] == pytest.approx(np.median(sides))
