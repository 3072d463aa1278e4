"""Prediction on files: images, folders and videos."""

import itertools
import math
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from ..data.images import image_note, read_image
from ..data.video import count_frames, read_frames
from ..errors import DaodError, some_of
from ..evaluation.pictures import JPEG_QUALITY, save_picture
from .coco_writer import CocoWriter
from .detections import Detections
from .layout import Layout
from .output import FRAMES, PICTURES, PREDICTIONS, staged
from .predictor import Predictor, ShrunkImageWarning
from .sources import frozen, pixel_count
from .threads import PIXELS_IN_HAND, in_threads
from .video_writer import VideoWriter

PROBLEMS_IN_THE_ERROR = 3


@dataclass
class Summary:
    """What a prediction did.

    Attributes:
        predictions: the COCO file.
        images, boxes: their numbers. A video's frames count as images.
        problems: files that were not done, or not wholly.
        notes: flaws that cost nothing, and advice.
    """

    predictions: Path
    images: int = 0
    boxes: int = 0
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def failure(self) -> str:
        return f"{len(self.problems)} file(s) failed: {some_of(self.problems, PROBLEMS_IN_THE_ERROR)}"


def predict(
    model: str | Path,
    inputs: str | Path | Sequence[str | Path],
    output: str | Path,
    threshold: float | None = None,
    tile: bool = False,
    tile_size: int | None = None,
    every: int = 1,
    json_only: bool = False,
    overrides: Sequence[Any] = (),
) -> Summary:
    """Detect objects in images, folders and videos, and write the results into the folder `output`.

    Args:
        model, threshold, tile, tile_size, overrides: as for a `Predictor`.
        every: take each video's first frame, and every so many after it.
        json_only: write no pictures, videos or frames.
    Returns:
        A summary, which lists the files that failed. It is an error only if all did.
    """
    predictor = Predictor(model, threshold, overrides, tile, tile_size)
    paths = [Path(inputs)] if isinstance(inputs, str | Path) else [Path(entry) for entry in inputs]
    summary = predict_files(predictor, paths, Path(output), draw=not json_only, every=every)
    if not summary.images:
        raise DaodError(summary.failure())
    return summary


def predict_files(
    predictor: Predictor, inputs: Sequence[Path], output: Path, draw: bool = True, every: int = 1
) -> Summary:
    """Write `output`/predictions.json and, with `draw`, pictures and the videos' frames.

    A file that cannot be read is listed among the problems, and the others are still done. If none can be
    read, or the work is interrupted, `output` keeps its earlier results.
    """
    if not isinstance(every, int) or every < 1:
        raise DaodError(f"--every must be a whole number from 1, not {every!r}")
    if not inputs:
        raise DaodError("there is no input: give images, folders or videos")
    layout = Layout(inputs, output)
    with staged(layout.output, (PICTURES, FRAMES)) as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", ShrunkImageWarning)  # the summary says it once
        return _Job(predictor, layout, folder, draw, every).run()


@dataclass(frozen=True)
class _Frame:
    file: Path  # an image, or `Layout.frame`'s path for a video's frame
    pixels: np.ndarray
    time: float = 0.0  # in a video, in seconds


_Result = tuple[_Frame, Detections]


def _pixels_in(result: _Result) -> int:
    return pixel_count(result[0].pixels)


def _runs(images: Iterable[Path]) -> Iterator[Iterable[Path]]:
    """The images in order. A very large one makes a run by itself, so that no other is in memory with it."""
    for is_large, run in itertools.groupby(images, lambda image: pixel_count(image) > PIXELS_IN_HAND):
        if is_large:
            yield from ([image] for image in run)
        else:
            yield run


class _Job:
    """Threads decode and draw while the detector runs."""

    def __init__(self, predictor: Predictor, layout: Layout, folder: Path, draw: bool, every: int) -> None:
        self.predictor = predictor
        self.layout = layout
        self.folder = folder
        self.draw = draw
        self.every = every
        self.summary = Summary(layout.output / PREDICTIONS)
        self.shrinking_note: str | None = None
        self.coco = CocoWriter(folder / PREDICTIONS, predictor.classes, layout.image_folder)
        frames = sum(math.ceil(count_frames(video) / every) for video in layout.videos)
        self.bar = tqdm(total=len(layout.images) + frames, unit="image", mininterval=1)

    def run(self) -> Summary:
        with closing(self.coco), self.bar:
            for images in _runs(self.layout.images):
                self._do_images(images)
            for video in self.layout.videos:
                self._do_video(video)
            if self.every > 1 and not self.layout.videos:
                self.summary.notes.append("--every skips frames of videos, but the inputs have only images")
            if self.shrinking_note:
                self.summary.notes.append(self.shrinking_note)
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
                yield frozen(frame.pixels)

        for found in self.predictor.stream(pixels()):
            frame = waiting.popleft()
            height, width = frame.pixels.shape[:2]
            self.coco.add(self.layout.name_in_json(frame.file), height, width, found)
            self.shrinking_note = self.shrinking_note or self.predictor.shrinking_note(height, width)
            self.bar.update()
            yield frame, found

    def _do_images(self, images: Iterable[Path]) -> None:
        frames = (frame for frame in in_threads(self._read_image, images, pixel_count) if frame)
        with closing(in_threads(self._draw_image, self._detect(frames), _pixels_in)) as problems:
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
                save_picture(found.plot(), self.folder / self.layout.picture(frame.file, ".jpg"))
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
        with closing(writer), closing(in_threads(self._draw_frame, results, _pixels_in)) as drawn:
            for pixels, time in drawn:
                writer.add(pixels, time)
        if writer.failure:
            self.summary.problems.append(f"{video}: its drawn video cannot be written ({writer.failure})")

    def _read_video(self, video: Path) -> Iterator[_Frame]:
        try:
            for number, frame in enumerate(read_frames(video)):
                if number % self.every == 0:
                    yield _Frame(self.layout.frame(video, number), frame.pixels(), frame.time)
        except DaodError as error:
            self.summary.problems.append(str(error))

    def _draw_frame(self, result: _Result) -> tuple[np.ndarray, float]:
        """Saves the plain frame, and returns the drawn one with its time."""
        frame, found = result
        path = self.folder / frame.file
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(frame.pixels).save(path, quality=JPEG_QUALITY)
        return np.asarray(found.plot()), frame.time
