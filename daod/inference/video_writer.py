"""Writing a video frame by frame."""

import contextlib
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

_TICK = Fraction(1, 90_000)


class VideoWriter:
    """Writes H.264 in MP4, which browsers play. The first frame sets the size.

    If the encoder fails, `failure` says why, and `close` leaves no file.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.failure: str | None = None
        self._container: Any = None
        self._start_time = 0.0
        self._last_tick = -1

    def add(self, pixels: np.ndarray, time: float) -> None:
        """Append an RGB frame [H, W, 3], to be shown at `time` seconds."""
        if self.failure:
            return
        with self._noting_failure():
            if self._container is None:
                self._open(*pixels.shape[:2])
                self._start_time = time
            self._last_tick = max(round((time - self._start_time) / _TICK), self._last_tick + 1)
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame.pts = self._last_tick
            frame.time_base = _TICK
            self._encode(frame)

    def close(self) -> None:
        if self._container is None:
            return
        with self._noting_failure(), self._container:
            self._encode(None)
        if self.failure:
            with contextlib.suppress(OSError):
                self.path.unlink()

    def _open(self, height: int, width: int) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._container = av.open(str(self.path.absolute()), "w", format="mp4")
        even_size = {"width": width + width % 2, "height": height + height % 2}
        self._container.add_stream("h264", time_base=_TICK, options={"preset": "veryfast"}, **even_size)

    def _encode(self, frame: av.VideoFrame | None) -> None:
        self._container.mux(self._container.streams[0].encode(frame))

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except (av.FFmpegError, OSError) as error:
            self.failure = self.failure or error.strerror
