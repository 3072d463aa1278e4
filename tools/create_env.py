"""Create a conda environment without conda: python create_env.py environment.yml PREFIX.

With an NVIDIA driver it gets the CUDA builds and nvcc, and otherwise the CPU builds. As for conda,
CONDA_OVERRIDE_CUDA=12.9 stands for such a driver, and an empty value for none.
"""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

_WITH_TWO_BUILDS = ("pytorch", "torchvision", "detectron2")
_OLDEST_CUDA = 12
_OLDEST_GPU_OF_CUDA_13 = 7.5  # Turing's compute capability
_FOR_THE_CPU = 'CONDA_OVERRIDE_CUDA="" make installs for the CPU'


def compute_capabilities() -> list[float]:
    """Of this machine's GPUs. A cluster's login node has none."""
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    result = subprocess.run(query, capture_output=True, text=True, check=False)
    return [float(word) for word in result.stdout.split() if word.replace(".", "", 1).isdigit()]


def build_requirements(driver: str | None, capabilities: list[float]) -> list[str]:
    """What to ask of the solver, which would otherwise take whichever builds are newest.

    Args:
        driver: the newest CUDA version that the driver runs, if there is one.
        capabilities: of the GPUs.
    """
    if driver is None:
        return [f"{name} * cpu*" for name in _WITH_TWO_BUILDS]
    newest = int(driver.partition(".")[0])
    if newest < _OLDEST_CUDA:
        raise ValueError(f"the NVIDIA driver runs CUDA {driver}, and PyTorch needs {_OLDEST_CUDA}: update it")
    if any(capability < _OLDEST_GPU_OF_CUDA_13 for capability in capabilities):
        newest = 12
    builds = [f"{name} * cuda*" for name in _WITH_TWO_BUILDS]
    return [*builds, f"cuda-version >={_OLDEST_CUDA},<{newest + 1}", "cuda-nvcc"]


async def create(specification: Path, prefix: Path) -> int:
    """Returns the exit status."""
    # Only the solver's own environment has these.
    import rattler
    from rattler.exceptions import SolverError

    environment = yaml.safe_load(specification.read_text())
    machine = rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env())
    versions = {own.name.normalized: str(own.version) for own in (part.into_generic() for part in machine)}
    driver = versions.get("__cuda")
    kind = f"CUDA (the driver runs {driver})" if driver else "the CPU"
    print(f"Installing PyTorch and Detectron2 for {kind} into {prefix} (2 GB or more, once)", flush=True)
    try:
        wanted = environment["dependencies"] + build_requirements(driver, compute_capabilities())
        packages = await rattler.solve(environment["channels"], wanted, virtual_packages=machine)
    except (ValueError, SolverError) as error:
        advice = f"\n{_FOR_THE_CPU}" if driver else ""
        print(f"Cannot install for {kind}: {str(error).strip()}{advice}", file=sys.stderr, flush=True)
        return 1
    await rattler.install(packages, target_prefix=prefix.resolve(), show_progress=sys.stderr.isatty())
    return 0


if __name__ == "__main__":
    status = asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2])))
    # Rattler's threads can crash the interpreter while it shuts down.
    os._exit(status)
