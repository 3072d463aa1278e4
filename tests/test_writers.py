"""The manual's EventWriter gets a run's values from both entry points, also with several ranks."""

import re
import sys
from types import SimpleNamespace

import pytest
from detectron2.utils.events import EventWriter, get_event_storage
from helpers import ROOT, logged

import daod
from daod.config import as_overrides
from daod.engine import train


def test_the_manuals_writer_sends_a_run_to_mlflow(run_config, monkeypatch):
    calls = []
    mlflow = SimpleNamespace(log_metrics=lambda values, step: calls.append((step, values)))
    monkeypatch.setitem(sys.modules, "mlflow", mlflow)
    page = (ROOT / "docs/extending.md").read_text()
    names = {}
    exec(re.search(r"```python\n(import mlflow.*?)```", page, re.DOTALL)[1], names)

    cfg = run_config()
    scores = train(cfg, writers=[names["MlflowWriter"]()])
    (step, losses), (_, final) = calls
    assert step == 3 and losses["total_loss"] == logged(cfg.OUTPUT_DIR)[0]["total_loss"]
    assert final["teacher/val/AP50"] == scores["teacher"]["val"].metrics["AP50"]


def test_a_writer_of_another_kind_is_refused(run_config):
    with pytest.raises(daod.DaodError, match="EventWriter"):
        train(run_config(), writers=[print])


class FileWriter(EventWriter):
    def __init__(self, path):
        self.path = path

    def write(self):
        with self.path.open("a") as stream:
            print(*get_event_storage().latest(), file=stream)


def test_adapt_takes_writers_and_trains_on_two_ranks(datasets, tiny_dinov2, tmp_path, capfd):
    settings = {
        "MODEL.WEIGHTS": tiny_dinov2,
        "MODEL.DEVICE": "cpu",
        "INPUT.MIN_SIZE_TEST": 56,
        "SOLVER.MAX_ITER": 4,
    }
    source, target, val = (datasets[f"DATASETS.{name}"] for name in ("TRAIN", "TARGET", "TEST"))
    file = tmp_path / "names.txt"
    result = daod.adapt(
        source,
        target,
        tmp_path / "run",
        val,
        overrides=as_overrides(settings),
        num_gpus=2,
        writers=[FileWriter(file)],
    )
    assert "AP50" in result.scores["val"].metrics and result.model.exists()
    assert "2 × CPU" in result.report.read_text()
    during, after = file.read_text().splitlines()
    assert "total_loss" in during and "teacher/val/AP50" in after
    assert capfd.readouterr().out.count("The detector is") == 1
