"""tools/gpu_check.py in its tiny mode, and its kit for an offline host."""

import json
import os
import subprocess
import sys

import huggingface_hub
import pytest
import safetensors.torch
import torch
from helpers import ROOT


def gpu_check(*arguments, status=0, **variables):
    command = [sys.executable, ROOT / "tools/gpu_check.py", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables, check=False)
    assert result.returncode == status, result.stdout + result.stderr
    return result.stdout + result.stderr


def endings(file):
    return [
        (record["item"], record["status"]) for record in json.loads(file.read_text()) if "status" in record
    ]


@pytest.fixture
def tools(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")


def test_the_tiny_mode_runs_every_item_with_no_network_and_no_video_library(tmp_path):
    (tmp_path / "av.py").write_text("raise ModuleNotFoundError(name='av')")
    search_path = os.pathsep.join([str(tmp_path), str(ROOT)])
    file = tmp_path / "results.json"
    gpu_check("--cpu", "--output", file, PYTHONPATH=search_path, HF_HUB_OFFLINE="1")
    assert endings(file) == [(item, "finished") for item in range(1, 7)]
    records = json.loads(file.read_text())
    values = {(record["item"], record["name"]): record["value"] for record in records if "value" in record}
    assert values[1, "tests skipped"] > 25 and values[2, "ms per step"] > 0 and values[6, "ms per step"] > 0
    assert {(3, "fog, AP50"), (4, "mrt, night, gain"), (5, "decoder, forward and backward, ms")} < set(values)
    assert not any("must" in record for record in records)


def test_a_cut_off_keeps_earlier_results_and_says_what_has_not_run(tmp_path):
    file = tmp_path / "results.json"
    gpu_check("--output", file, "--only", 3)
    gpu_check(
        "--output", file, "--start", 5, "--minutes", 0.34, status=1
    )  # a third of a minute is for saving
    assert endings(file) == [(3, "skipped"), (5, "cut off"), (6, "cut off")]


def test_another_file_is_not_overwritten(tmp_path):
    file = tmp_path / "labels.json"
    file.write_text('{"images": []}')
    assert "choose another --output" in gpu_check("--cpu", "--output", file, status=1)
    assert file.read_text() == '{"images": []}'


def test_figures_are_judged_by_their_bounds(tools):
    from gpu_checks.results import at_least, at_most, describe

    assert describe(at_most("ms", 150, must=210, goal=140)) == "ms: 150; must 210: met; goal 140: MISSED"
    assert describe(at_least("gain", 2.5, must=3)) == "gain: 2.5; must 3: MISSED"


def test_a_kit_arrives_in_parts_and_unpacks_whole(tools, tmp_path, monkeypatch):
    from gpu_checks import kit

    data = tmp_path / "bdd"
    (data / "day_train").mkdir(parents=True)
    (data / "day_train/0.jpg").write_bytes(bytes(range(256)) * 10)
    tensors = {"kernel": torch.randn(8, 8), "variance": torch.full((8,), 1e-12)}
    safetensors.torch.save_file(tensors, tmp_path / "hub")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda model, file: tmp_path / "hub")
    monkeypatch.setattr(kit, "PART_BYTES", 1000)
    folder = tmp_path / "kit"
    _, *parts = kit.pack(folder, data)
    assert len(parts) > 3 and all(part.stat().st_size <= 1000 for part in parts)

    content = parts[1].read_bytes()
    parts[1].unlink()
    assert kit.unpack(folder).data is None
    assert (folder / "modules/detectron2/config/defaults.py").exists()
    parts[1].write_bytes(content[::-1])
    with pytest.raises(ValueError, match="damaged"):
        kit.unpack(folder)
    parts[1].write_bytes(content)
    unpacked = kit.unpack(folder)
    assert (unpacked.data / "day_train/0.jpg").read_bytes() == (data / "day_train/0.jpg").read_bytes()
    halved = safetensors.torch.load_file(unpacked.weights / kit.RESNET / "model.safetensors")
    assert halved["kernel"].equal(tensors["kernel"].half()) and halved["variance"].equal(tensors["variance"])
