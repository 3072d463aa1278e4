"""A video as a set of images: frames that differ from each other, kept as JPEG files in the user's cache."""

import contextlib
import math
import os
import shutil
import time
from collections.abc import Sequence
from importlib.metadata import version
from itertools import compress
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image
from tqdm import tqdm

from ..errors import DaodError
from .cache import cache_folder, content_key
from .dataset import Problem
from .video import Frame, count_frames, count_key_frames, read_frames

MOST_FRAMES = 2000  # of all the videos of one dataset, but each video gives at least one
_MOST_PIXELS = 4e9  # likewise, which is about 1 GB of JPEG
_CACHE_BYTES = 4 * 2**30
_IN_USE_SECONDS = 2 * 24 * 3600  # frames that were asked for since then may belong to a running job
_JPEG_QUALITY = 92
_FLAW = "flaw.txt"

_THUMBNAIL_SIDE = 32
# Differences between thumbnails, in levels of 255. A root mean square shows a small object, but not noise.
_LEAST_CHANGE = 1.5
# A frame follows the last after a pause, unless most of the picture has changed: this is a mean.
_NEW_SCENE = 10
_PAUSE_SECONDS = 1.0


def sampled_frames(videos: Sequence[str]) -> tuple[list[str], list[Problem]]:
    """The frames' files, and what was wrong with the videos. The same videos always give the same frames."""
    cache = cache_folder() / "frames"
    lengths = [path.stat().st_size if path.is_file() else 0 for path in map(Path, videos)]
    total = max(sum(lengths), 1)
    files: list[str] = []
    problems = []
    try:
        for video, length in zip(videos, lengths, strict=True):
            if not length:
                problems.append(Problem(video, "the video is empty or missing", fatal=False))
                continue
            folder = _cached_sample(Path(video), length / total, cache)
            files += sorted(map(str, folder.glob("*.jpg")))
            if (folder / _FLAW).exists():
                problems.append(Problem(video, (folder / _FLAW).read_text(), fatal=False))
        _trim(cache)
    except OSError as error:
        raise DaodError(
            f"cannot keep the videos' frames in {cache} ({error.strerror}); set XDG_CACHE_HOME"
        ) from error
    return files, problems


def _cached_sample(video: Path, share: float, cache: Path) -> Path:
    """The folder with a video's frames. Several processes may ask at once, and any may be killed."""
    status = video.stat()
    identity = video.resolve(), video.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    folder = cache / content_key(version("daod"), *identity, share)
    if not folder.exists():
        cache.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds users' images
        with FileLock(cache / ".lock"):
            if not folder.exists():  # another rank may have been first
                partial = cache / "partial"
                shutil.rmtree(partial, ignore_errors=True)  # a killed process's
                partial.mkdir()
                _sample(video, share, partial)
                partial.rename(folder)
    os.utime(folder)
    return folder


def _sample(video: Path, share: float, folder: Path) -> None:
    """Write up to the video's `share` of the frames into `folder`."""
    chosen = None
    try:
        only_keys = count_key_frames(video) >= max(share * MOST_FRAMES, 1)
        frames = read_frames(video, only_keys)
        total = None if only_keys else count_frames(video) or None
        for number, frame in enumerate(tqdm(frames, video.name, total, False, unit="frame", delay=2)):
            if chosen is None:
                most = min(MOST_FRAMES, _MOST_PIXELS / (frame.decoded.width * frame.decoded.height))
                chosen = _DistinctFrames(max(int(share * most), 1))
            chosen.offer(frame, folder / f"{video.stem[:50]}_{number:07d}.jpg")
    except DaodError as error:
        (folder / _FLAW).write_text(Problem.from_error(str(video), error).message)


class _DistinctFrames:
    """Saves each frame that is unlike all those saved. Beyond `limit` of them, it demands more difference."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.files: list[Path] = []
        self.thumbnails = np.empty((limit + 1, _THUMBNAIL_SIDE**2))  # the first `len(files)` are theirs
        self.least_distance = _LEAST_CHANGE
        self.last_time = 0.0

    def offer(self, frame: Frame, file: Path) -> None:
        thumbnail = frame.thumbnail(_THUMBNAIL_SIDE).ravel().astype(float)
        if self.files and not self._is_new(thumbnail, frame.time):
            return
        Image.fromarray(frame.pixels()).save(file, quality=_JPEG_QUALITY)
        self.thumbnails[len(self.files)] = thumbnail
        self.files.append(file)
        self.last_time = frame.time
        if len(self.files) > self.limit:
            self._thin()

    def _is_new(self, thumbnail: np.ndarray, time: float) -> bool:
        kept = self.thumbnails[: len(self.files)]
        is_soon = abs(time - self.last_time) < _PAUSE_SECONDS
        if is_soon and np.abs(thumbnail - kept[-1]).mean() < _NEW_SCENE:
            return False
        squares = np.einsum("ij,ij->i", kept, kept) - 2 * (kept @ thumbnail) + thumbnail @ thumbnail
        return math.sqrt(squares.min()) / _THUMBNAIL_SIDE > self.least_distance

    def _thin(self) -> None:
        """Drops the later of the two most alike, until a tenth of the room is free again."""
        thumbnails = self.thumbnails[: len(self.files)]
        # Sums of whole numbers are exact, so the choice does not depend on the machine.
        products = thumbnails @ thumbnails.T
        squares = products.diagonal()[:, None] + products.diagonal() - 2 * products
        squares[np.triu_indices(len(squares))] = np.inf  # each row keeps the earlier frames
        is_kept = np.ones(len(squares), bool)
        while is_kept.sum() > math.ceil(0.9 * self.limit):
            dropped = squares.min(1).argmin()
            distance = math.sqrt(squares[dropped].min()) / _THUMBNAIL_SIDE
            self.least_distance = max(self.least_distance, distance)
            squares[dropped] = squares[:, dropped] = np.inf
            is_kept[dropped] = False
            self.files[dropped].unlink()
        self.files = list(compress(self.files, is_kept))
        self.thumbnails[: len(self.files)] = thumbnails[is_kept]


def _trim(cache: Path) -> None:
    """Beyond the cache's limit, delete the samples that were used longest ago, unless they may be in use."""
    samples = []
    for folder in cache.glob("[!.]*"):
        with contextlib.suppress(FileNotFoundError):  # another process may be at work too
            size = sum(file.stat().st_size for file in folder.rglob("*"))
            samples.append((folder.stat().st_mtime, size, folder))
    room = _CACHE_BYTES
    for used, size, folder in sorted(samples, reverse=True):
        room -= size
        if room < 0 and time.time() - used > _IN_USE_SECONDS:
            shutil.rmtree(folder, ignore_errors=True)
