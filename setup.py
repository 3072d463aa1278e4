"""Builds the kernels in csrc as plain shared libraries, which daod.layers.native loads."""

from pathlib import Path

from setuptools import Extension, setup


def files(pattern: str) -> list[str]:
    return sorted(str(path) for path in Path("csrc").glob(f"*/{pattern}"))


cpu_kernels = Extension(
    "daod._cpu_kernels",
    files("*.cpp"),
    depends=files("*.h"),
    include_dirs=["csrc"],
    extra_compile_args=["-std=c++17", "-O3", "-fopenmp", "-fno-math-errno", "-fno-trapping-math"],
    extra_link_args=["-fopenmp"],
    optional=True,  # every operator also has a form in PyTorch
)

setup(ext_modules=[cpu_kernels])
