"""Prediction on files: images, folders and videos."""

import contextlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from ..data.images import read_image
from ..errors import DaodError
from ..evaluation.pictures import annotate, save_picture
from .coco_writer import CocoWriter
from .layout import Layout
from .predictor import Detections, Predictor, in_threads
from .video import VideoWriter, count_frames, read_frames


@dataclass
class Summary:
    images: int = 0
    boxes: int = 0
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Frame:
    file: Path  # an image, or where a video's frame is kept
    pixels: np.ndarray
    time: float | None = None  # in a video


class _Job:
    def __init__(self, predictor: Predictor, layout: Layout, draw: bool) -> None:
        self.predictor, self.layout, self.draw, self.summary = predictor, layout, draw, Summary()

    def _read(self, file: Path) -> _Frame | None:
        try:
            return _Frame(file, read_image(str(file)))
        except DaodError as error:
            self.summary.problems.append(str(error))
            return None

    def _frames_of(self, video: Path) -> Iterator[_Frame]:
        try:
            for number, (pixels, time) in enumerate(read_frames(video)):
                yield _Frame(self.layout.frame(video, number), pixels, time)
        except DaodError as error:
            self.summary.problems.append(str(error))

    def _drawn(self, result: tuple[_Frame, Detections]) -> tuple[_Frame, Detections, Image.Image | None]:
        frame, found = result
        if not self.draw:
            return frame, found, None
        picture = Image.fromarray(frame.pixels)
        if frame.time is not None:
            save_picture(picture, frame.file)
        texts = [f"{name} {score:.2f}" for name, score in zip(found.names, found.scores, strict=True)]
        annotate(picture, found.boxes, found.classes.tolist(), texts)
        if frame.time is None:
            save_picture(picture, self.layout.picture(frame.file, ".jpg"))
        return frame, found, picture

    def _process(
        self, frames: Iterable[_Frame], coco: CocoWriter, bar: tqdm, video: VideoWriter | None = None
    ) -> None:
        waiting: deque[_Frame] = deque()

        def pixels() -> Iterator[np.ndarray]:
            for frame in frames:
                waiting.append(frame)
                yield frame.pixels

        results = ((waiting.popleft(), found) for found in self.predictor.stream(pixels()))
        for frame, found, picture in in_threads(self._drawn, results):
            (height, width), name = frame.pixels.shape[:2], frame.file.relative_to(self.layout.image_folder)
            coco.add(name.as_posix(), height, width, found)
            if video and picture:
                video.add(np.asarray(picture), frame.time or 0.0)
            bar.update()

    def run(self) -> Summary:
        layout = self.layout
        layout.json.parent.mkdir(parents=True, exist_ok=True)
        coco = CocoWriter(layout.json, self.predictor.classes, layout.image_folder)
        total = len(layout.images) + sum(map(count_frames, layout.videos))
        with contextlib.closing(coco), tqdm(total=total, unit="image", mininterval=1) as bar:
            self._process(filter(None, in_threads(self._read, layout.images)), coco, bar)
            for file in layout.videos:
                with contextlib.closing(VideoWriter(self.layout.picture(file, ".mp4"))) as video:
                    self._process(self._frames_of(file), coco, bar, video)
        self.summary.images, self.summary.boxes = coco.images, coco.boxes
        return self.summary


def predict_files(predictor: Predictor, inputs: Sequence[Path], output: Path, draw: bool = True) -> Summary:
    """A file that cannot be read is listed among the problems, and the others are still done."""
    return _Job(predictor, Layout(inputs, output), draw).run()
