"""Writing safely: a file whole or not at all, and one writer to a folder."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from .errors import DaodError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream that becomes `path` when the block ends. The new file then also survives a power cut."""
    # Checkpoints share one name, so that killed runs leave no pile of them.
    name = re.sub(r"^checkpoint_[0-9]+", "checkpoint", path.name)
    partial = path.with_name(f".{name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
        folder = os.open(path.parent, os.O_RDONLY)
        with contextlib.suppress(OSError):  # some network file systems cannot sync a folder
            os.fsync(folder)
        os.close(folder)
    except (OSError, RuntimeError) as error:
        # PyTorch hides a full disk behind an error of its own.
        cause = error.__context__ if isinstance(error, RuntimeError) and error.__context__ else error
        raise DaodError(f"cannot write {path}: {cause}") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Makes `folder` and keeps other writers out. A kill ends the lock. Blocks may nest."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder.resolve() / ".lock", is_singleton=True).acquire(timeout=0)
    except Timeout:
        raise DaodError(
            f"another daod command is writing to {folder}: wait for it, or choose another output folder"
        ) from None
    with lock:
        yield
