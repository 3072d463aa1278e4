"""A run's folder: the lock that keeps other runs out, and the log."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm
from detectron2.utils.logger import setup_logger

from ..errors import DaodError
from ..files import locked as locked_folder

_LOG_FORMAT = logging.Formatter("[%(asctime)s] %(name)s %(levelname)s: %(message)s", "%m/%d %H:%M:%S")


@contextmanager
def locked(output_dir: str | Path) -> Iterator[None]:
    """Make the folder and keep other runs out of it. Every rank must enter, and may do so again inside.

    The system frees the lock when its process dies, and forked loader workers do not hold it.
    """
    with ExitStack() as stack:
        refusal = None
        if comm.is_main_process():
            try:
                stack.enter_context(locked_folder(Path(output_dir)))
            except DaodError as error:
                refusal = str(error)
            except OSError as error:
                refusal = f"cannot write to OUTPUT_DIR {output_dir}: {error.strerror}"
        if refusal := comm.all_gather(refusal)[0]:
            raise DaodError(refusal)
        yield


@contextmanager
def open_run(cfg: CfgNode, quiet: bool = False) -> Iterator[None]:
    """Lock OUTPUT_DIR, then log to a file in it and to the console, which if `quiet` gets only warnings."""
    rank = comm.get_rank()
    path = Path(cfg.OUTPUT_DIR, f"log.txt.rank{rank}" if rank else "log.txt")
    with locked(cfg.OUTPUT_DIR), ExitStack() as stack:
        path.parent.mkdir(parents=True, exist_ok=True)  # another machine may have its own disk
        log = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
        log.setFormatter(_LOG_FORMAT)
        stack.callback(log.close)
        for name in ("detectron2", "fvcore", "daod"):
            logger = setup_logger(distributed_rank=rank, name=name)
            if not rank:
                logger.handlers[-1].setLevel(logging.WARNING if quiet else logging.DEBUG)
            logger.addHandler(log)
            stack.callback(logger.removeHandler, log)  # a later run of this process has its own log
        logging.getLogger("detectron2.evaluation.fast_eval_api").setLevel(logging.WARNING)
        yield
