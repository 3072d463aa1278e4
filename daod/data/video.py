"""Reading videos frame by frame."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np

from ..errors import DaodError
from .images import turned

# FFmpeg's names of the containers that state their length. For the others it guesses one.
_FORMATS_WITH_LENGTH = {"mov", "matroska", "avi", "flv", "asf", "mxf"}
_LENGTH_TOLERANCE = 2.5  # in frames
_USUAL_RATE = 25
_MOST_FAILURES_IN_A_ROW = 100
_WIDEST_PIXEL = 8


@dataclass(frozen=True)
class Frame:
    """A decoded frame. Converting it takes as long again, so that is left until it is wanted."""

    video: Path
    decoded: av.VideoFrame
    time: float  # in seconds
    pixel_aspect: float
    turn: tuple[bool, int, int]

    def pixels(self) -> np.ndarray:
        """As a player shows it, in RGB [H, W, 3]."""
        width = max(round(self.decoded.width * self.pixel_aspect), 1)
        with _naming(self.video):
            return turned(self.decoded.to_ndarray(format="rgb24", width=width), *self.turn)

    def thumbnail(self, side: int) -> np.ndarray:
        """Its mean brightness in each cell of a grid, [side, side]."""
        with _naming(self.video):
            return self.decoded.to_ndarray(format="gray", width=side, height=side, interpolation="AREA")


def read_frames(path: Path, only_keys: bool = False) -> Iterator[Frame]:
    """Each frame, or only the key frames, which is far faster.

    If some are lost, the others come first, and then a DaodError that says so.
    """
    with _naming(path), _opened(path) as decoder:
        if only_keys:
            decoder.stream.codec_context.skip_frame = "NONKEY"
        count = 0
        for frame in decoder.frames():
            if count == 0:
                turn = _display_turn(frame)
            time = count / decoder.rate if frame.pts is None else frame.pts * decoder.stream.time_base
            yield Frame(path, frame, float(time), decoder.pixel_aspect, turn)
            count += 1
        if count == 0:
            raise DaodError(f"{path}: the video has no frame that can be decoded")
        if flaw := decoder.flaw():
            raise DaodError(f"{path}: the video is {flaw}; {count} frames were read")


def count_key_frames(path: Path) -> int:
    """Without decoding any."""
    with _naming(path), _opened(path) as decoder:
        index = decoder.stream.index
        return sum(packet.is_keyframe and packet.stream.index == index for packet in decoder.packets())


def count_frames(path: Path) -> int:
    """By the header, which may be wrong or say nothing."""
    try:
        with _opened(path) as decoder:
            return decoder.stream.frames or round(decoder.stated_length() * decoder.rate)
    except (av.FFmpegError, OSError, DaodError):
        return 0


@contextlib.contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except (av.FFmpegError, OSError) as error:
        raise DaodError(f"{path}: the video cannot be decoded ({error.strerror})") from error


@contextlib.contextmanager
def _opened(path: Path) -> Iterator["_Decoder"]:
    # Given a name, FFmpeg would take "a:b.mp4" for a protocol. A playlist may open nothing else.
    # These must be `container_options`: with `options`, PyAV crashes where the header lists no tracks.
    options = {"protocol_whitelist": "none"}
    with (
        path.open("rb") as file,
        av.open(file, "r", container_options=options) as container,
    ):
        stream = container.streams.best("video")
        if stream is None or stream.codec_context is None:
            raise DaodError(f"{path}: the file has no video track that can be decoded")
        yield _Decoder(container, stream)


class _Decoder:
    """Decodes past bad packets, and keeps count of what was there."""

    def __init__(self, container: Any, stream: Any) -> None:
        self.container = container
        self.stream = stream
        self.rate = stream.guessed_rate or _USUAL_RATE
        aspect = stream.sample_aspect_ratio or 1
        self.pixel_aspect = aspect if 1 / _WIDEST_PIXEL <= aspect <= _WIDEST_PIXEL else 1
        self.packet_count = 0
        self.end_time = 0.0  # of any track: the sound may outlast the picture
        self.sound_lead = 0.0  # an encoder's samples before time 0, which Matroska counts in its length
        self.is_damaged = False

    def frames(self) -> Iterator[av.VideoFrame]:
        has_begun = False  # a recording of a live stream starts with packets that need earlier ones
        for packet in self.packets():
            self._note_time(packet)
            if packet.stream.index != self.stream.index or not packet.size:
                continue
            self.packet_count += 1
            has_begun |= packet.is_keyframe
            try:
                yield from self.stream.decode(packet)
            except av.FFmpegError:
                self.is_damaged |= has_begun
            self.is_damaged |= packet.is_corrupt
        try:
            yield from self.stream.decode(None)  # the frames that the decoder still holds
        except av.FFmpegError:
            self.is_damaged = True

    def packets(self) -> Iterator[Any]:
        failures = 0
        while failures < _MOST_FAILURES_IN_A_ROW:
            try:
                for packet in self.container.demux():
                    if not packet.size and packet.dts is None:  # PyAV's sign of the end
                        break
                    failures = 0
                    yield packet
                return
            except av.FFmpegError:
                self.is_damaged = True
                failures += 1

    def _note_time(self, packet: Any) -> None:
        start = packet.dts if packet.pts is None else packet.pts
        if start is not None:
            self.end_time = max(self.end_time, float((start + (packet.duration or 0)) * packet.time_base))
            if packet.stream.type == "audio" and self.container.format.name.startswith("matroska"):
                self.sound_lead = max(self.sound_lead, float(-start * packet.time_base))

    def stated_length(self) -> float:
        """In seconds; 0 if unknown."""
        if self.container.format.name == "avi":  # FFmpeg fits an AVI's duration to the size of the file
            return float(self.stream.frames * self.stream.time_base)
        return (self.container.duration or 0) / av.time_base

    def flaw(self) -> str | None:
        """Why frames are missing, once all have been read."""
        states_length = self.container.format.name.split(",")[0] in _FORMATS_WITH_LENGTH
        has_all_packets = 0 < self.stream.frames <= self.packet_count
        missing_frames = (self.stated_length() - self.sound_lead - self.end_time) * self.rate
        if states_length and not has_all_packets and missing_frames > _LENGTH_TOLERANCE:
            return f"cut short, after {self.end_time:.1f} of {self.stated_length():.1f} seconds"
        return "damaged" if self.is_damaged else None


def _display_turn(frame: Any) -> tuple[bool, int, int]:
    """The arguments of `turned` for a frame's display matrix, which may rotate and mirror."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return False, 1, 1
    # It takes (x, y) to (ax + cy, bx + dy).
    (a, b), (c, d) = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)[:2, :2].tolist()
    swap = abs(b) > abs(a)
    down, across = (b, c) if swap else (d, a)
    return swap, -1 if down < 0 else 1, -1 if across < 0 else 1
