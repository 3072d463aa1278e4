"""Numbers that stand for an image's content and for its labels, wherever the files are."""

import hashlib
import os
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ..errors import DaodError
from .dataset import Dataset, class_key

_END_BYTES = 1 << 16
_JPEG_AND_PNG = (b"\xff\xd8\xff", b"\x89PNG")
_FILES_PER_TASK = 256


def digest(content: bytes) -> int:
    """A signed 64-bit hash. Model files hold these, so the rule must never change."""
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "big", signed=True)


def _image_fingerprint(file: str) -> int:
    try:
        with Path(file).open("rb") as stream:
            size = os.fstat(stream.fileno()).st_size
            start = stream.read(_END_BYTES)
            # In compressed data, an edit anywhere changes the length or shifts all that follows it.
            if start.startswith(_JPEG_AND_PNG) and size > 2 * _END_BYTES:
                stream.seek(size - _END_BYTES)
            return digest(size.to_bytes(8, "big") + start + stream.read())
    except OSError as error:
        raise DaodError(f"{file}: the image cannot be read ({error.strerror})") from error


def image_fingerprints(files: Sequence[str]) -> np.ndarray:
    """[I] int64, from each file's bytes. Of a large JPEG or PNG only the two ends are read."""

    def read(start: int) -> list[int]:
        return [_image_fingerprint(file) for file in files[start : start + _FILES_PER_TASK]]

    starts = range(0, len(files), _FILES_PER_TASK)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        parts = tqdm(
            pool.map(read, starts), "Reading images", len(starts), leave=False, delay=2, disable=None
        )
        return np.fromiter(chain.from_iterable(parts), np.int64)


def label_fingerprints(dataset: Dataset) -> np.ndarray:
    """[I] int64, from each image's boxes and their class names. Order, ids and file format don't count."""
    names = np.array([zlib.crc32(class_key(name).encode()) for name in dataset.classes], np.int64)
    tenths = np.round(dataset.boxes * 10)
    rows = np.column_stack([tenths, names[dataset.box_classes], dataset.crowd]).astype("<i8")
    rows = rows[np.lexsort([*rows.T, dataset.box_images])]
    starts = np.searchsorted(dataset.box_images, np.arange(len(dataset) + 1))
    return np.array([digest(rows[start:stop].tobytes()) for start, stop in pairwise(starts)], np.int64)
