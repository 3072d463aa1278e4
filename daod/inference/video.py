"""Reading and writing videos frame by frame."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from ..errors import DaodError

VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts"}
_TICK = Fraction(1, 90_000)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    # Given a name, FFmpeg would take "a:b.mp4" for a protocol.
    with path.open("rb") as file, av.open(file, "r", options={"protocol_whitelist": "none"}) as video:
        yield video


def read_frames(path: Path) -> Iterator[tuple[np.ndarray, float]]:
    """Each frame in RGB, turned as a player shows it, with its time in seconds."""
    try:
        with _opened(path) as video:
            if not video.streams.video:
                raise DaodError(f"{path}: the file has no video track")
            stream = video.streams.video[0]
            for number, frame in enumerate(video.decode(stream)):
                time = number / (stream.guessed_rate or 25) if frame.pts is None else frame.time
                yield np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90)), float(time)
    except (av.FFmpegError, OSError) as error:
        raise DaodError(f"{path}: the video cannot be decoded ({error.strerror})") from error


def count_frames(path: Path) -> int:
    """By the header, which may be wrong or say nothing."""
    try:
        with _opened(path) as video:
            stream = video.streams.video[0]
            return stream.frames or round((video.duration or 0) / av.time_base * (stream.guessed_rate or 0))
    except (av.FFmpegError, OSError, IndexError):
        return 0


class VideoWriter:
    """H.264 in MP4, which browsers play. The first frame sets the size."""

    def __init__(self, path: Path) -> None:
        self.path, self.last_tick = path, -1
        self.video: Any = None

    def add(self, pixels: np.ndarray, time: float) -> None:
        if not self.video:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.video, self.start = av.open(str(self.path.absolute()), "w"), time
            height, width = (side + side % 2 for side in pixels.shape[:2])
            self.video.add_stream(
                "h264", width=width, height=height, time_base=_TICK, options={"preset": "veryfast"}
            )
        frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
        self.last_tick = max(round((time - self.start) / _TICK), self.last_tick + 1)
        frame.pts, frame.time_base = self.last_tick, _TICK
        self.video.mux(self.video.streams[0].encode(frame))

    def close(self) -> None:
        if self.video:
            self.video.mux(self.video.streams[0].encode())
            self.video.close()
