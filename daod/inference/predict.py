"""Prediction on files: images, folders and videos."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from ..data.images import image_note, read_image
from ..errors import DaodError
from ..evaluation.pictures import JPEG_QUALITY, annotate, save_picture
from .coco_writer import CocoWriter
from .detections import Detections
from .layout import Layout
from .output import FRAMES, PICTURES, PREDICTIONS, staged
from .predictor import Predictor
from .threads import in_threads
from .video import VideoWriter, count_frames, read_frames


@dataclass
class Summary:
    """What a prediction did."""

    images: int = 0  # a video's frames count too
    boxes: int = 0
    problems: list[str] = field(default_factory=list)  # files that were not done, or not wholly
    notes: list[str] = field(default_factory=list)  # flaws that cost nothing


def predict_files(predictor: Predictor, inputs: Sequence[Path], output: Path, draw: bool = True) -> Summary:
    """Write `output`/predictions.json and, with `draw`, pictures and the videos' frames.

    A file that cannot be read is listed among the problems, and the others are still done. If none can be
    read, or the work is interrupted, `output` keeps its earlier results.
    """
    layout = Layout(inputs, output)
    with staged(layout.output, (PICTURES, FRAMES)) as folder:
        return _Job(predictor, layout, folder, draw).run()


@dataclass(frozen=True)
class _Frame:
    file: Path  # an image, or `Layout.frame`'s path for a video's frame
    pixels: np.ndarray
    time: float = 0.0  # in a video, in seconds


_Result = tuple[_Frame, Detections]


def _with_boxes(frame: _Frame, found: Detections) -> Image.Image:
    picture = Image.fromarray(frame.pixels)
    texts = [f"{name} {score:.2f}" for name, score in zip(found.names, found.scores, strict=True)]
    annotate(picture, found.boxes, found.classes.tolist(), texts)
    return picture


class _Job:
    """Threads decode and draw while the detector runs."""

    def __init__(self, predictor: Predictor, layout: Layout, folder: Path, draw: bool) -> None:
        self.predictor = predictor
        self.layout = layout
        self.folder = folder
        self.draw = draw
        self.summary = Summary()
        self.coco = CocoWriter(folder / PREDICTIONS, predictor.classes, layout.image_folder)
        total = len(layout.images) + sum(map(count_frames, layout.videos))
        self.bar = tqdm(total=total, unit="image", mininterval=1)

    def run(self) -> Summary:
        with closing(self.coco), self.bar:
            self._do_images()
            for video in self.layout.videos:
                self._do_video(video)
            self.summary.images = self.coco.images.count
            self.summary.boxes = self.coco.annotations.count
            if self.summary.images:
                self.coco.save()
        return self.summary

    def _detect(self, frames: Iterable[_Frame]) -> Iterator[_Result]:
        """Each frame with its detections, which also go into the JSON."""
        waiting: deque[_Frame] = deque()

        def pixels() -> Iterator[np.ndarray]:
            for frame in frames:
                waiting.append(frame)
                yield frame.pixels

        for found in self.predictor.stream(pixels()):
            frame = waiting.popleft()
            height, width = frame.pixels.shape[:2]
            self.coco.add(self.layout.name_in_json(frame.file), height, width, found)
            self.bar.update()
            yield frame, found

    def _do_images(self) -> None:
        frames = (frame for frame in in_threads(self._read_image, self.layout.images) if frame)
        with closing(in_threads(self._draw_image, self._detect(frames))) as problems:
            for problem in problems:
                if problem:
                    self.summary.problems.append(problem)

    def _read_image(self, file: Path) -> _Frame | None:
        try:
            pixels = read_image(str(file))
            if note := image_note(str(file)):
                self.summary.notes.append(f"{file}: {note}")
        except DaodError as error:
            self.summary.problems.append(str(error))
            return None
        return _Frame(file, pixels)

    def _draw_image(self, result: _Result) -> str | None:
        """Returns what went wrong: an image may be too long for JPEG, or its name for another ending."""
        frame, found = result
        if self.draw:
            try:
                save_picture(_with_boxes(frame, found), self.folder / self.layout.picture(frame.file, ".jpg"))
            except OSError as error:
                return f"{frame.file}: its picture cannot be written ({error.strerror or error})"
        return None

    def _do_video(self, video: Path) -> None:
        results = self._detect(self._read_video(video))
        if not self.draw:
            for _ in results:
                pass
            return
        writer = VideoWriter(self.folder / self.layout.picture(video, ".mp4"))
        with closing(writer), closing(in_threads(self._draw_frame, results)) as drawn:
            for pixels, time in drawn:
                writer.add(pixels, time)
        if writer.failure:
            self.summary.problems.append(f"{video}: its drawn video cannot be written ({writer.failure})")

    def _read_video(self, video: Path) -> Iterator[_Frame]:
        try:
            for number, (pixels, time) in enumerate(read_frames(video)):
                yield _Frame(self.layout.frame(video, number), pixels, time)
        except DaodError as error:
            self.summary.problems.append(str(error))

    def _draw_frame(self, result: _Result) -> tuple[np.ndarray, float]:
        """Saves the plain frame, and returns the drawn one with its time."""
        frame, found = result
        path = self.folder / frame.file
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(frame.pixels).save(path, quality=JPEG_QUALITY)
        return np.asarray(_with_boxes(frame, found)), frame.time
