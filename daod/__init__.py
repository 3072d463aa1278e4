"""Domain-adaptive object detection. Importing the package registers its parts with Detectron2."""

import importlib
import pkgutil
import warnings
from typing import Any

from detectron2.utils.file_io import PathManager
from iopath.common.file_io import g_pathmgr

from . import methods, modeling
from .config import add_daod_config, load_config
from .data.benchmarks import register_benchmarks
from .errors import DaodError

__all__ = [
    "DaodError",
    "Predictor",
    "adapt",
    "add_daod_config",
    "distill",
    "evaluate",
    "export",
    "load_config",
    "methods",
    "modeling",
    "predict",
    "suggest",
]

# These load matplotlib, ONNX and more, so they are imported when they are first used.
_LAZY_NAMES = {
    "Predictor": ".inference.predictor",
    "adapt": ".recipes.adapt",
    "distill": ".recipes.distill",
    "evaluate": ".inference.scoring",
    "export": ".inference.export",
    "predict": ".inference.predict",
    "suggest": ".inference.suggest",
}

register_benchmarks()

# With its telemetry on, iopath 0.1.9 prints a traceback when it first opens a file.
PathManager.set_logging(False)
g_pathmgr.set_logging(False)
# Detectron2 0.6's anchor generator sets this off, and users can do nothing about it.
warnings.filterwarnings("ignore", "torch.meshgrid: in an upcoming release")


def __getattr__(name: str) -> Any:
    """The lazy names, and subpackages such as `daod.engine`."""
    if name in _LAZY_NAMES:
        return getattr(importlib.import_module(_LAZY_NAMES[name], __name__), name)
    if name in (module.name for module in pkgutil.iter_modules(__path__)):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
