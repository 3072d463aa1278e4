"""Which builds `make` asks for, and which nvcc setup.py takes."""

import runpy
import sys

import pytest
import setuptools
from helpers import ROOT

build_requirements = runpy.run_path(ROOT / "tools/create_env.py")["build_requirements"]


def test_without_a_driver_the_cpu_builds_are_asked_for():
    assert build_requirements(None, []) == ["pytorch * cpu*", "torchvision * cpu*", "detectron2 * cpu*"]


@pytest.mark.parametrize(
    ("driver", "capabilities", "versions"),
    [("13.0", [9.0], ">=12,<14"), ("12.4", [], ">=12,<13"), ("13.0", [8.6, 7.0], ">=12,<13")],
    ids=["H100", "login node", "with a V100"],
)
def test_with_a_driver_the_cuda_builds_come_with_their_compiler(driver, capabilities, versions):
    builds = {"pytorch * cuda*", "torchvision * cuda*", "detectron2 * cuda*"}
    assert set(build_requirements(driver, capabilities)) == builds | {"cuda-nvcc", f"cuda-version {versions}"}


def test_too_old_a_driver_is_named():
    with pytest.raises(ValueError, match=r"driver runs CUDA 11\.4"):
        build_requirements("11.4", [7.5])


def test_an_nvcc_without_headers_does_not_shadow_a_whole_one(tmp_path, monkeypatch):
    scripts = {
        "triton/bin/nvcc": "echo cuda_runtime.h: No such file >&2; exit 1",
        "toolkit/bin/nvcc": "exit 0",
    }
    for name, script in (scripts | {"toolkit/bin/x86_64-conda-linux-gnu-g++": ""}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setattr(setuptools, "setup", lambda **_: None)
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "triton"))
    monkeypatch.setenv("PATH", f"{tmp_path}/triton/bin:{tmp_path}/toolkit/bin")
    monkeypatch.delenv("CUDA_HOME", raising=False)
    command = runpy.run_path(ROOT / "setup.py")["working_nvcc"]()
    assert command[0] == f"{tmp_path}/toolkit/bin/nvcc"
    assert f"-ccbin={tmp_path}/toolkit/bin/x86_64-conda-linux-gnu-g++" in command
