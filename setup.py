"""Builds the kernels in csrc as plain shared libraries, which daod.layers.native loads.

DAOD_CUDA=0 skips the CUDA kernels. DAOD_CUDA=1 makes it an error if they cannot be built.
"""

import importlib.util
import os
import shutil
import subprocess
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

CUDA_CHOICE = os.environ.get("DAOD_CUDA")
CUDA_HOME = os.environ.get("CUDA_HOME")
NVCC = (
    shutil.which(f"{CUDA_HOME}/bin/nvcc") or shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")
)
# Code for one of these also runs on the later GPUs of its generation.
GENERATIONS = ["75", "80", "90", "100", "120"]


def files(pattern: str) -> list[str]:
    return sorted(str(path) for path in Path("csrc").glob(f"*/{pattern}"))


def wants_cuda() -> bool:
    if CUDA_CHOICE or not NVCC:
        return CUDA_CHOICE == "1"
    # An isolated build cannot see which PyTorch the user has.
    return not importlib.util.find_spec("torch") or bool(importlib.import_module("torch").version.cuda)


class BuildKernels(build_ext):
    def build_extension(self, extension: Extension) -> None:
        if extension.name != "daod._cuda_kernels":
            super().build_extension(extension)
            return
        output, nvcc = Path(self.get_ext_fullpath(extension.name)), NVCC or "nvcc"
        output.parent.mkdir(parents=True, exist_ok=True)
        try:
            known = subprocess.check_output([nvcc, "--list-gpu-arch"], text=True).split()
            numbers = [number for number in GENERATIONS if f"compute_{number}" in known]
            targets = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in numbers]
            targets += [f"-gencode=arch=compute_{number},code=compute_{number}" for number in numbers[-1:]]
            options = ["-std=c++17", "-O3", "--threads=0", "--shared", "-Xcompiler=-fPIC,-fvisibility=hidden"]
            subprocess.check_call([nvcc, *options, *targets, *map(str, extension.sources), "-o", output])
        except (OSError, subprocess.CalledProcessError) as error:
            raise CompileError(f"nvcc 11.8 or later is needed: {error}") from error


# The extensions are optional because every operator also has a form in PyTorch.
extensions = [
    Extension(
        "daod._cpu_kernels",
        files("*.cpp"),
        depends=files("*.h"),
        include_dirs=["csrc"],
        extra_compile_args=["-std=c++17", "-O3", "-fopenmp", "-fno-math-errno", "-fno-trapping-math"],
        extra_link_args=["-fopenmp"],
        optional=True,
    )
]
if wants_cuda():
    extensions.append(Extension("daod._cuda_kernels", files("*.cu"), optional=CUDA_CHOICE != "1"))

setup(ext_modules=extensions, cmdclass={"build_ext": BuildKernels})
