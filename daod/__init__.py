"""Domain-adaptive object detection. Importing the package registers its parts with Detectron2."""

import importlib
import warnings
from typing import Any

from detectron2.utils.file_io import PathManager
from iopath.common.file_io import g_pathmgr

from . import methods, modeling
from .config import add_daod_config, load_config
from .data.benchmarks import register_benchmarks
from .errors import DaodError

__all__ = ["DaodError", "Predictor", "add_daod_config", "load_config", "methods", "modeling"]

register_benchmarks()

# With its telemetry on, iopath 0.1.9 prints a traceback when it first opens a file.
PathManager.set_logging(False)
g_pathmgr.set_logging(False)
# Detectron2 0.6's anchor generator sets this off, and users can do nothing about it.
warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")


def __getattr__(name: str) -> Any:
    """`Predictor` needs the whole package, which those who only want the registrations need not wait for."""
    if name != "Predictor":
        raise AttributeError(f"module 'daod' has no attribute {name!r}")
    return importlib.import_module("daod.inference.predictor").Predictor
