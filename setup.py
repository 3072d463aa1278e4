"""Builds the kernels in csrc as plain shared libraries, which daod.layers.native loads.

DAOD_CUDA=0 skips the CUDA kernels. DAOD_CUDA=1 makes it an error if they cannot be built.
"""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

CUDA_CHOICE = os.environ.get("DAOD_CUDA")
# Code for one of these also runs on the later GPUs of its generation.
GENERATIONS = ["75", "80", "90", "100", "120"]


def files(pattern: str) -> list[str]:
    return sorted(str(path) for path in Path("csrc").glob(f"*/{pattern}"))


def nvcc_candidates() -> list[Path]:
    """Best first: CUDA_HOME's, this environment's, those on the PATH, and the usual toolkit's."""
    homes = [home for home in (os.environ.get("CUDA_HOME"), sys.prefix) if home]
    folders = [*(f"{home}/bin" for home in homes), *os.get_exec_path(), "/usr/local/cuda/bin"]
    found = (shutil.which("nvcc", path=folder) for folder in folders)
    return list(dict.fromkeys(Path(nvcc) for nvcc in found if nvcc))


def wants_cuda() -> bool:
    if CUDA_CHOICE:
        return CUDA_CHOICE == "1"
    if importlib.util.find_spec("torch"):
        return bool(importlib.import_module("torch").version.cuda)
    return bool(nvcc_candidates())  # an isolated build cannot see which PyTorch the user has


def working_nvcc() -> list[str]:
    """The command of the first nvcc that can build a library. The one that Triton brings has no headers."""
    failures = []
    for nvcc in nvcc_candidates():
        command = [str(nvcc), "-std=c++17", "-O3", "--shared", "-Xcompiler=-fPIC,-fvisibility=hidden"]
        # conda's nvcc finds the C++ compiler that suits it only in an activated environment.
        if host_compiler := next(nvcc.parent.glob("*-conda-linux-gnu-g++"), None):
            command.append(f"-ccbin={host_compiler}")
        with tempfile.TemporaryDirectory() as folder:
            trial = [*command, "csrc/probe/cuda.cu", "-o", f"{folder}/probe.so"]
            result = subprocess.run(trial, capture_output=True, text=True, check=False)
        if result.returncode == 0:
            return command
        failures.append(f"{nvcc}: {result.stderr.strip()}")
    raise OSError("\n".join(failures) or "no nvcc was found")


class BuildKernels(build_ext):
    def build_extension(self, extension: Extension) -> None:
        if extension.name != "daod._cuda_kernels":
            super().build_extension(extension)
            return
        output = Path(self.get_ext_fullpath(extension.name))
        output.parent.mkdir(parents=True, exist_ok=True)
        try:
            nvcc = working_nvcc()
            known = subprocess.check_output([nvcc[0], "--list-gpu-arch"], text=True).split()
            numbers = [number for number in GENERATIONS if f"compute_{number}" in known]
            targets = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in numbers]
            targets += [f"-gencode=arch=compute_{number},code=compute_{number}" for number in numbers[-1:]]
            subprocess.check_call(
                [*nvcc, "--threads=0", *targets, *map(str, extension.sources), "-o", output]
            )
        except (OSError, subprocess.CalledProcessError) as error:
            raise CompileError(
                f"the CUDA kernels need a CUDA toolkit, 11.8 or later; DAOD_CUDA=0 skips them. {error}"
            ) from error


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
