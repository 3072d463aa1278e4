import json
import runpy
import sys

import pytest
import torch
from helpers import ROOT, TINY, assert_identical, write_coco
from test_frozen_backbone import SMALL

from daod.config import as_overrides


@pytest.fixture
def table(tmp_path, monkeypatch, capsys):
    """Runs the tool on tiny data, and gives its table's rows and the runs that it trained."""
    for seed, name in enumerate(("day_train", "night_train", "night_val", "sim_train", "day_val")):
        write_coco(tmp_path / name, count=2, seed=seed)
    tiny = TINY | SMALL | {"SOLVER.CHECKPOINT_PERIOD": 1, "TEACHER.LABELLED_IMAGES": 2}

    def run(*options, burn_in=0.5):
        settings = tiny | {"TEACHER.BURN_IN": burn_in}
        folders = ["--data", tmp_path, "--carla", tmp_path, "--output", tmp_path / "out"]
        monkeypatch.setattr(
            sys, "argv", list(map(str, ["", *folders, *options, "--", *as_overrides(settings)]))
        )
        runpy.run_path(str(ROOT / "tools/adaptation_table.py"), run_name="__main__")
        lines = capsys.readouterr().out.splitlines()
        trained = [line.rpartition("/")[2] for line in lines if line.startswith("Training")]
        return [line.split()[1::2] for line in lines if line.startswith("| ")][1:], trained

    return run


def test_methods_share_their_controls_burn_in_and_the_table_resumes(table, tmp_path):
    options = "--runs", "soccer_dinov2", "aldi_dinov2"
    rows, trained = table(*options)
    assert [row[:2] for row in rows] == [
        [run, shift] for run in options[1:] for shift in ("night", "carla", "mean")
    ]
    assert len(trained) == 6 and rows[0][3] == rows[3][3]

    run = tmp_path / "out/soccer_dinov2_night_seed1"
    first = torch.load(run / "model_final.pth")
    assert "rcnn_source_only_dinov2_day_train_seed1/burn_in_2.pth" in "".join(first["config"].split())
    (score,) = json.loads((run / "ap50.json").read_text()).values()
    assert rows[0][4] == f"{score:.1f}"

    for file in ("ap50.json", "model_final.pth", "checkpoint_0000004.pth"):
        (run / file).unlink()
    assert table(*options) == (rows, [run.name])
    assert_identical(torch.load(run / "model_final.pth")["model"], first["model"])


def test_mrt_has_a_row_for_each_claim(table):
    rows, _ = table("--runs", "mrt_dinov2", "--targets", "night", "--ablations", burn_in=0)
    assert [row[0] for row in rows] == ["mrt_dinov2", "mrt_dinov2_no_mae", "mrt_dinov2_no_retraining"]


def test_the_default_recipe_has_a_control_and_a_target_needs_its_data(table):
    _, trained = table("--runs", "default", "--targets", "night")
    assert trained == ["default_source_only_day_train_seed1", "default_night_seed1"]
    with pytest.raises(SystemExit):
        table("--targets", "fog")
