"""Domain-adaptive object detection. Importing the package registers its parts with Detectron2."""

from detectron2.utils.file_io import PathManager
from iopath.common.file_io import g_pathmgr

from . import modeling
from .config import add_daod_config, load_config
from .errors import DaodError

__all__ = ["DaodError", "add_daod_config", "load_config", "modeling"]

# With its telemetry on, iopath 0.1.9 prints a traceback when it first opens a file.
PathManager.set_logging(False)
g_pathmgr.set_logging(False)
