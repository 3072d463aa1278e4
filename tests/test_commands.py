import re
import subprocess
import sys
from pathlib import Path

import pytest
from detectron2.engine import default_argument_parser
from helpers import ROOT, SHARED, TINY, needs_shared

from daod import load_config
from daod.cli import main
from daod.cli.arguments import parse
from daod.cli.arguments.training import METHODS
from daod.config import as_overrides, validate
from daod.recipes.catalog import RECIPES


def arguments(overrides, config="demo.yaml"):
    return ["--config-file", str(ROOT / "configs" / config), *map(str, as_overrides(overrides))]


@pytest.mark.parametrize(
    "path",
    sorted(set(ROOT.glob("configs/**/*.yaml")) - set(ROOT.glob("configs/parts/*"))),
    ids=lambda path: path.stem,
)
def test_shipped_configs_are_valid(path):
    cfg = load_config(path)
    validate(cfg)
    assert cfg.SEED >= 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"SOCCER.TAU": 1}, "unknown config key SOCCER.TAU"),
        ({"SOLVER.MAX_ITER": "many"}, "SOLVER.MAX_ITER needs a value like"),
        ({"SOCCER.PSEUDO_THRESHOLD": 80}, "between 0 and 1"),
        ({"SOCCER.MASK.MODE": "both"}, "'complementary'"),
        ({"SOLVER.ACCUMULATION_STEPS": 3}, "must be a multiple"),
        ({"MODEL.META_ARCHITECTURE": "Soccer"}, "'SOCCER'"),
        ({"MODEL.BACKBONE.NAME": "vgg"}, "vgg"),
        ({"MODEL.MASK_ON": True}, "MODEL.MASK_ON"),
        ({"MODEL.WEIGHTS": "runs/model.pth"}, "no such file"),
        ({"DATASETS.TARGET": ()}, "DATASETS.TARGET is empty"),
        ({"DATASETS.TARGET": ROOT / "csrc"}, "no images found"),
        ({"DATASETS.TEST": "nowhere.json"}, "neither an existing path nor a registered dataset"),
    ],
)
def test_mistakes_end_in_one_line(datasets, tmp_path, capsys, overrides, message):
    with pytest.raises(SystemExit) as stop:
        main(["train", *arguments(TINY | datasets | {"OUTPUT_DIR": tmp_path} | overrides)])
    (line,) = capsys.readouterr().err.splitlines()
    assert stop.value.code == 1 and message in line


def test_repeated_datasets_are_all_used():
    words = "adapt --source a --target b --source=c --val d --output o SEED 1 --target e --val f"
    _, options = parse(words.split())
    assert (options.source, options.target, options.val) == (["a", "c"], ["b", "e"], ["d", "f"])
    assert options.overrides == ["SEED", "1"]


@pytest.mark.parametrize(
    ("words", "repeated"),
    [
        ("adapt --source a --target b --output c --out d", "--output"),
        ("adapt --source a --target b --output c --method default --method mrt", "--method"),
        ("train --config-file a --config-file b", "--config-file"),
        ("train --config-file a DATASETS.TRAIN b DATASETS.TRAIN c", "DATASETS.TRAIN"),
        ("predict m a --threshold 0 --output c --threshold 0.5", "--threshold"),
        ("check a --images b --images c", "--images"),
        ("import-mrt a --output b --classes car --classes bus", "--classes"),
    ],
)
def test_a_second_value_for_one_flag_is_refused(capsys, words, repeated):
    with pytest.raises(SystemExit) as stop:
        parse(words.split())
    message = capsys.readouterr().err.splitlines()[-1]
    assert stop.value.code == 2 and repeated in message and "twice" in message


def test_a_key_that_replaces_an_earlier_one_is_announced(capsys):
    parse(["predict", "m", "a", "--output", "b", "--output", "b", "TEST.AMP", "False", "TEST.AMP", "True"])
    assert capsys.readouterr().err == "daod: TEST.AMP is given twice: True replaces False\n"


def test_the_parser_offers_every_recipe_and_all_of_detectron2s_flags():
    assert set(METHODS) == set(RECIPES)
    _, options = parse(["train", "--config-file", "a"])
    assert set(vars(default_argument_parser().parse_args([]))) - set(vars(options)) == {"opts"}


def test_values_as_people_type_them(tmp_path):
    text = "TEACHER: {EMA: 1}\r\nSOLVER: {BASE_LR: 1e-4}\r\n"
    text += "OUTPUT_DIR: 2027\r\nDATASETS:\r\n  TRAIN: día.json\r\n  TEST:\r\n"
    (tmp_path / "own.yaml").write_text(text, "utf-8-sig")
    cfg = load_config(tmp_path / "own.yaml", ["SOLVER.AMP.ENABLED", "true", "INPUT.MIN_SIZE_TRAIN", "600"])
    assert (cfg.TEACHER.EMA, cfg.SOLVER.BASE_LR, cfg.OUTPUT_DIR, cfg.SOLVER.AMP.ENABLED) == (
        1,
        1e-4,
        "2027",
        True,
    )
    assert (cfg.DATASETS.TRAIN, cfg.DATASETS.TEST, cfg.INPUT.MIN_SIZE_TRAIN) == (("día.json",), (), (600,))


def test_config_files_cannot_run_code(tmp_path, capsys):
    (tmp_path / "bad.yaml").write_text(f"SEED: !!python/object/apply:os.mkdir ['{tmp_path}/ran']")
    with pytest.raises(SystemExit):
        main(["train", "--config-file", str(tmp_path / "bad.yaml")])
    assert "bad.yaml" in capsys.readouterr().err and not (tmp_path / "ran").exists()


def test_train_net_trains_resumes_and_evaluates(datasets, tmp_path, capsys):
    common = arguments(TINY | datasets | {"OUTPUT_DIR": tmp_path})
    result = subprocess.run(
        [sys.executable, ROOT / "tools/train_net.py", *common], capture_output=True, text=True, check=True
    )
    assert "Traceback" not in result.stdout + result.stderr
    table = re.search(r"\| +AP \|.*\n.*\n.*\n", result.stdout)[0]
    main(["train", "--resume", *common])
    main(
        [
            "train",
            "--eval-only",
            "--config-file",
            str(tmp_path / "config.yaml"),
            "MODEL.WEIGHTS",
            str(tmp_path / "model_final.pth"),
        ]
    )
    printed = capsys.readouterr().out
    assert printed.count(table) == printed.count("Teacher on") == 2


def test_the_demo_runs(tmp_path):
    command = [sys.executable, ROOT / "tools/demo.py", "--output", tmp_path, "SOLVER.MAX_ITER", "3"]
    printed = subprocess.check_output(command, text=True)
    assert re.search(r"source-only +[\d.]+\n +adapted +[\d.]+", printed)
    assert Path(printed.split()[-1]).stat().st_size > 10_000


QUICK_CONFIGS = sorted(path.name for path in (ROOT / "configs/quick").iterdir())


@needs_shared("bdd-mini")
@pytest.mark.parametrize(
    "config", [name for name in QUICK_CONFIGS if not name.startswith(("distill", "source_free"))]
)
def test_quick_configs_step_on_real_photographs(config, tmp_path):
    data = {
        "DATASETS.TRAIN": SHARED / "bdd-mini/day_train.json",
        "DATASETS.TARGET": SHARED / "bdd-mini/night_train",
    }
    settings = {"MODEL.WEIGHTS": "", "MODEL.RESNETS.NORM": "GN", "SOLVER.MAX_ITER": 4, "OUTPUT_DIR": tmp_path}
    settings |= {"TEACHER.SCORE_IMAGES": 2, "TEACHER.LABELLED_IMAGES": 2, "TEST.REPORT": False}
    settings |= {"MODEL.DINO.WIDTH": 64, "MODEL.DINO.DEPTH": 2, "INPUT.VIEWS.SIZE": 112}
    settings |= {"INPUT.MIN_SIZE_TRAIN": 128, "INPUT.MIN_SIZE_TEST": 128}
    main(["train", *arguments(data | settings, f"quick/{config}")])
    assert "Classes: person, car" in (tmp_path / "log.txt").read_text()
    assert (tmp_path / "model_final.pth").exists()


def test_the_benchmark_runs():
    small = [
        "--set",
        "INPUT.MIN_SIZE_TRAIN",
        "64",
        "--set",
        "DATALOADER.NUM_WORKERS",
        "0",
        "--set",
        "MODEL.ROI_BOX_HEAD.FC_DIM",
        "16",
    ]
    command = [
        sys.executable,
        ROOT / "tools/benchmark.py",
        "--device",
        "cpu",
        "--suites",
        "training",
        "--cases",
        "soccer-1",
        "--repeats",
        "1",
        *small,
    ]
    rows = [
        line.split("|")
        for line in subprocess.check_output(command, text=True).splitlines()
        if "soccer-1" in line
    ]
    assert [row[2].split()[0] for row in rows[:2]] == ["daod", "Detectron2,"]
    assert 5 < float(rows[0][5]) < 40  # pseudo labels
