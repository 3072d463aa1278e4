"""daod as others get it: built from its sdist, and extended from outside."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from helpers import OFFLINE, ROOT


def output_of(*command, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_wheel_adapts_trains_and_predicts_outside_the_checkout(datasets, tmp_path):
    unwanted = shutil.ignore_patterns(".*", "*.so", "*.egg-info", "build", "datasets", "output")
    shutil.copytree(ROOT, tmp_path / "source", symlinks=True, ignore=unwanted)
    output_of(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, tmp_path / "source")
    shutil.rmtree(tmp_path / "source")
    site, (wheel,) = tmp_path / "site", tmp_path.glob("*.whl")
    output_of(sys.executable, "-m", "pip", "install", "--no-deps", "--target", site, wheel)

    def daod(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return output_of(site / "bin/daod", *arguments, cwd=tmp_path, env=environment)

    info = daod("info")
    assert " kernel" in info and "grid_sample" not in info and str(site) in info
    assert list((site / "daod").glob("_cpu_kernels*"))
    (source,), (target,) = datasets["DATASETS.TRAIN"], datasets["DATASETS.TARGET"]
    daod("adapt", "--source", source, "--target", target, "--output", "run", "--method", "mrt", *OFFLINE)
    assert (tmp_path / "run/report.html").exists()
    (labels,) = datasets["DATASETS.TEST"]
    assert {"AP50", "threshold"} < json.loads(daod("eval", "run/model_final.pth", labels, "--json")).keys()
    daod(
        "train",
        "--config-file",
        "configs/quick/soccer.yaml",
        "DATASETS.TRAIN",
        source,
        "DATASETS.TARGET",
        target,
        "OUTPUT_DIR",
        "trained",
        *OFFLINE,
    )
    for run in ("run", "trained"):
        assert "in 6 images" in daod("predict", f"{run}/model_final.pth", target, "--output", f"{run}/found")


@pytest.mark.parametrize(
    ("arguments", "status", "text"),
    [
        ("--help", 0, "import-mrt"),
        ("train --help", 0, "--num-gpus"),
        ("eval --help", 0, "MODEL_OR_PREDICTIONS"),
        ("adopt", 2, "invalid choice"),
        ("adapt --source a --target b", 2, "required: --output"),
        ("adapt --source a --target b --output c --method best", 2, "soccer"),
        ("export model.pth --output model.onnx INPUT.MIN_SIZE_TEST", 2, "KEY VALUE pairs"),
    ],
)
def test_help_and_mistakes_in_arguments_load_no_pytorch(arguments, status, text):
    command = [sys.executable, "-X", "importtime", ROOT / "bin/daod", *arguments.split()]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == status and text in result.stdout + result.stderr
    assert "argparse" in result.stderr and "torch" not in result.stderr


def test_importing_the_package_is_enough_for_every_dotted_name_in_the_docs():
    text = "\n".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    names = set(re.findall(r"(?<![\w/.])daod(?:\.[A-Za-z_]\w*)+", text))
    assert "daod.engine.train" in names
    output_of(sys.executable, "-c", "; ".join(["import daod", *sorted(names), "from daod import *"]))


def test_the_example_extension_trains_and_predicts(tmp_path):
    script = ROOT / "examples/extension.py"
    assert len(script.read_text().splitlines()) < 100
    output_of(sys.executable, script, "train", "--config-file", script.with_suffix(".yaml"), cwd=tmp_path)
    results = json.loads((tmp_path / "output/extension/inference/results.json").read_text())
    assert results["teacher"]["bars_dim_test"]["metrics"]["AP50"] > 50
    printed = output_of(
        sys.executable,
        script,
        "predict",
        "output/extension/model_final.pth",
        "output/bars/dim",
        "--output",
        "found",
        cwd=tmp_path,
    )
    assert "in 60 images" in printed
