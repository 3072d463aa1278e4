"""Writing a file whole or not at all."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from .errors import DaodError


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Once the block ends, the new file also survives a power cut."""
    # Checkpoints share one name, so that killed runs leave no pile of them.
    partial = path.with_name(f".{re.sub(r'^checkpoint_[0-9]+', 'checkpoint', path.name)}.partial")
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
        with contextlib.suppress(OSError):
            partial.unlink()
        # PyTorch hides a full disk behind an error of its own.
        cause = error.__context__ if isinstance(error, RuntimeError) and error.__context__ else error
        raise DaodError(f"cannot write {path}: {cause}") from error
