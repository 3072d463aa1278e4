"""Create a conda environment without conda: python create_env.py environment.yml PREFIX."""

import asyncio
import os
import sys
from pathlib import Path

import yaml
from rattler import VirtualPackage, install, solve


async def create(specification: Path, prefix: Path) -> None:
    environment = yaml.safe_load(specification.read_text())
    print(f"Installing PyTorch and Detectron2 into {prefix} (2 GB or more, once)", flush=True)
    packages = await solve(
        environment["channels"],
        environment["dependencies"],
        virtual_packages=VirtualPackage.detect(),
    )
    await install(packages, target_prefix=prefix.resolve(), show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2])))
    # Rattler's threads can crash the interpreter while it shuts down.
    os._exit(0)
