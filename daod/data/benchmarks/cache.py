"""A cache of parsed labels, kept outside the data so that the data can be read-only."""

import hashlib
import json
import logging
import os
import zipfile
from collections.abc import Callable, Sequence

import numpy as np

from ..cache import cache_folder
from ..dataset import Dataset, Problem

logger = logging.getLogger(__name__)

_VERSION = 2  # raise it when a reader's result changes


def _fingerprint(label_files: Sequence[str], image_files: Sequence[str]) -> str:
    states = [(file, (s := os.stat(file)).st_size, s.st_mtime_ns, s.st_ctime_ns) for file in label_files]  # noqa: PTH116
    return hashlib.sha256(json.dumps([_VERSION, states, image_files]).encode()).hexdigest()


def cached(
    key: str, label_files: Sequence[str], image_files: Sequence[str], read: Callable[[], Dataset]
) -> Dataset:
    """What `read` gives, reused until a label file changes or the list of images does."""
    folder = cache_folder()
    path = folder / f"{hashlib.sha256(key.encode(errors='replace')).hexdigest()[:24]}.npz"
    fingerprint = _fingerprint(label_files, image_files)
    try:
        with np.load(path) as stored:
            if stored["fingerprint"] == fingerprint:
                fields = json.loads(stored["fields"].tobytes())
                fields["problems"] = [Problem(*problem) for problem in fields["problems"]]
                return Dataset(
                    **fields,
                    **{name: stored[name] for name in stored if name not in ("fingerprint", "fields")},
                )
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        pass  # absent or damaged
    dataset = read()
    if any(problem.fatal for problem in dataset.problems):
        return dataset  # mending an image would not change the fingerprint
    arrays = {name: value for name, value in vars(dataset).items() if isinstance(value, np.ndarray)}
    text = json.dumps({name: value for name, value in vars(dataset).items() if name not in arrays})
    arrays |= {"fingerprint": np.array(fingerprint), "fields": np.frombuffer(text.encode(), np.uint8)}
    partial = path.with_suffix(f".{os.getpid()}.npz")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(partial, **arrays)  # type: ignore[arg-type]
        partial.replace(path)
    except OSError as error:
        logger.warning("Cannot cache the labels in %s (%s); set XDG_CACHE_HOME", folder, error.strerror)
    return dataset
