"""A stream of small square views, augmented in the loader.

A frozen backbone spends its time on these rather than on whole images, most of which are background.
A limited number of them can recur, so that the backbone sees each one once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor

from ..errors import DaodError, some_of
from .augment import Photometric
from .cache import TensorCache, content_key
from .dataset import Dataset
from .fingerprints import image_fingerprints
from .scaling import scales
from .scenes import IGNORED, LIKELY, Donor, Scene, with_neighbours
from .streams import MAX_ATTEMPTS, SOURCE, TARGET, Example, Stream, augmentation_settings, shuffled
from .style import restyled

_SHARE_ON_OBJECTS = 0.85  # the others fall anywhere, so that empty ground is learnt too
_SPARSE = 4  # an image with at most this many boxes may be given neighbours
_SHRUNKEN_SIDES = (10, 48)  # in pixels, of the object that a shrunken view is placed on
_LEAST_SCALE = 0.25
_STYLE_CONTEXT = 3  # the side of the region whose style is changed, in sides of the view
_CACHED_FIELDS = ("image", "boxes", "classes", "ignored", "scores")


@dataclass(frozen=True)
class ViewSettings:
    """INPUT.VIEWS, and the other keys that decide what a stream's views look like."""

    side: int
    scales: Sequence[float]
    shrink_prob: float
    neighbour_prob: float
    test_size: tuple[int, int]
    flip: str
    photometric: Photometric

    @staticmethod
    def from_config(cfg: CfgNode, stream: str) -> "ViewSettings":
        views = cfg.INPUT.VIEWS
        own_scales = views.TARGET_SCALES if stream == TARGET else ()
        return ViewSettings(
            side=views.SIZE,
            scales=tuple(own_scales or views.SCALES),
            shrink_prob=0.0 if own_scales else views.SHRINK_PROB,
            neighbour_prob=views.NEIGHBOUR_PROB,
            test_size=(cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST),
            flip=cfg.INPUT.RANDOM_FLIP,
            photometric=Photometric.from_config(augmentation_settings(cfg, stream)),
        )


def view_count(cfg: CfgNode, stream: str) -> int:
    """How many different views a stream has; 0 if none recurs."""
    return cfg.INPUT.VIEWS.SOURCE_COUNT if stream == SOURCE else cfg.INPUT.VIEWS.TARGET_COUNT


def _log_uniform(rng: np.random.Generator, bounds: Sequence[float]) -> float:
    return float(np.exp(rng.uniform(*np.log(bounds))))


class ViewStream(Stream):
    """Squares around objects, at random scales. A view depends on the seed and its own number alone.

    Args:
        styles: the images whose look INPUT.SOURCE_AUG.TARGET_STYLE_PROB of the source's views take.
        first: the number of the first of the views that recur. Another one gives other views.
    """

    def __init__(
        self, cfg: CfgNode, name: str, datasets: Sequence[Dataset], styles: Sequence[Dataset], first: int = 0
    ) -> None:
        super().__init__(cfg, name, datasets)
        self.settings = ViewSettings.from_config(cfg, name)
        self.style_prob = cfg.INPUT.SOURCE_AUG.TARGET_STYLE_PROB if name == SOURCE else 0.0
        self.styles = [(dataset, image) for dataset in styles for image in range(len(dataset))]
        self.count = view_count(cfg, name)
        self.first = first
        self.objects, self.cumulative_odds = _objects_and_odds(datasets)
        # A view's edge cuts objects, and neighbours add some. On a GPU, each wider batch needs its own graph.
        self.most_ignored = max(self.most_ignored + self.most_boxes, 16)
        self.most_boxes = max(2 * self.most_boxes, 32)
        self.cache = TensorCache.from_config(cfg)
        if self.count:
            recipe = version("daod"), self.seed, self.settings, datasets[0].classes, len(self.members)
            self.plain_key = content_key(*recipe, *map(_contents, datasets))
            self.styled_key = content_key(self.plain_key, *map(_images, styles if self.style_prob else ()))

    def example(self, position: int) -> Example:
        key = int(np.random.default_rng([*self.seed, 1, position]).integers(2**31))
        if not self.count:
            return self._view(position, key)
        epoch, offset = divmod(position, self.count)
        number = self.first + int(shuffled((*self.seed, 0, epoch), self.count)[offset])
        name = content_key(self.styled_key if self._is_styled(number) else self.plain_key, number)
        if cached := self.cache.get(name):
            arrays = {field: cached[field].numpy() for field in _CACHED_FIELDS if field in cached}
            return Example(**arrays, key=key, skipped=[], origin=None)
        view = self._view(number, key)
        if not view.skipped:  # so that each run is told of a bad image
            arrays = {field: getattr(view, field) for field in _CACHED_FIELDS}
            self.cache.put(
                name, {field: torch.from_numpy(own) for field, own in arrays.items() if own is not None}
            )
        return view

    def _is_styled(self, number: int) -> bool:
        return np.random.default_rng([*self.seed, 3, number]).random() < self.style_prob

    def _view(self, number: int, key: int) -> Example:
        is_styled = self._is_styled(number)
        rng = np.random.default_rng([*self.seed, 2, number, is_styled])
        skipped: list[str] = []
        while len(skipped) < MAX_ATTEMPTS:
            try:
                scene = self._scene(rng, is_styled)
            except DaodError as error:
                skipped.append(str(error))
            else:
                is_object = scene.classes != IGNORED
                boxes = scene.boxes[is_object]
                ignored = scene.boxes[~is_object]
                classes = scene.classes[is_object]
                scores = None if self.datasets[0].scores is None else scene.scores[is_object]
                return Example(scene.pixels, boxes, classes, ignored, key, skipped, scene.origin, scores)
        raise DaodError(f"{len(skipped)} training images in a row cannot be read: {some_of(skipped, 2)}")

    def _draw_object(self, rng: np.random.Generator) -> Donor:
        number, row = self.objects[np.searchsorted(self.cumulative_odds, rng.random())]
        dataset = self.datasets[number]
        return Scene.read(dataset, dataset.box_images[row]), dataset.boxes[row], dataset.box_classes[row]

    def _scene(self, rng: np.random.Generator, is_styled: bool) -> Scene:
        settings = self.settings
        anchor = None
        if len(self.objects) and rng.random() < _SHARE_ON_OBJECTS:
            scene, anchor, _ = self._draw_object(rng)
            if len(scene.boxes) <= _SPARSE and rng.random() < settings.neighbour_prob:
                scene = with_neighbours(scene, anchor, lambda: self._draw_object(rng), rng)
        else:
            number, image = self.members[rng.integers(len(self.members))]
            scene = Scene.read(self.datasets[number], image)

        scale = self._scale(scene, anchor, rng)
        window = np.minimum(settings.side / scale, scene.extent)
        if anchor is None:
            corner = rng.random(2) * (scene.extent - window)
        else:
            slack = window - (anchor[2:] - anchor[:2])
            corner = np.clip(anchor[:2] - rng.uniform(0.1, 0.9, 2) * slack, 0, scene.extent - window)
        extent = np.round(window * scale).astype(int).clip(1)
        region = np.append(corner, corner + window)
        if is_styled:
            scene, region = self._styled(scene, region, scale, rng)
        scene = scene.resampled(region, extent).tiled(settings.side)
        if settings.flip != "none" and rng.random() < 0.5:
            scene = scene.flipped(settings.flip)
        return scene if is_styled else scene.with_pixels_of(settings.photometric(scene.as_batch(rng)))

    def _styled(
        self, scene: Scene, region: np.ndarray, scale: float, rng: np.random.Generator
    ) -> tuple[Scene, np.ndarray]:
        """The region's surroundings, styled like that part of a target image, and the region in them."""
        size = np.minimum(_STYLE_CONTEXT * (region[2:] - region[:2]), scene.extent)
        corner = np.clip((region[:2] + region[2:] - size) / 2, 0, scene.extent - size)
        context = np.append(corner, corner + size)
        extent = np.round(size * min(scale, 1)).astype(int).clip(1)  # noise is matched before any enlarging
        partner = Scene.read(*self.styles[rng.integers(len(self.styles))])
        look = partner.resampled(context * np.tile(partner.extent / scene.extent, 2), extent)
        around = scene.resampled(context, extent)
        around = around.with_pixels_of(restyled(around.as_batch(rng), look.as_batch(rng), probability=1.0))
        return around, (region - np.tile(corner, 2)) * np.tile(extent / size, 2)

    def _scale(self, scene: Scene, anchor: np.ndarray | None, rng: np.random.Generator) -> float:
        """The factor on the image's own size."""
        at_test = scales(scene.extent[None], *self.settings.test_size)[0]
        scale = at_test * _log_uniform(rng, self.settings.scales)
        if anchor is not None and rng.random() < self.settings.shrink_prob:
            shrunken = _log_uniform(rng, _SHRUNKEN_SIDES) / np.sqrt((anchor[2:] - anchor[:2]).prod())
            return min(max(shrunken, _LEAST_SCALE * at_test), scale)
        return scale


def _objects_and_odds(datasets: Sequence[Dataset]) -> tuple[np.ndarray, np.ndarray]:
    """Each object's dataset and row, [M, 2], and the cumulative odds of a view on it, [M].

    An object of a rare class has better odds, and so has one with few others that would share its views.
    """
    objects = []
    classes = []
    company = []
    for number, dataset in enumerate(datasets):
        rows = np.flatnonzero(~dataset.crowd & (dataset.scores_of(slice(None)) >= LIKELY))
        images = dataset.box_images[rows]
        objects.append(np.column_stack([np.full_like(rows, number), rows]))
        classes.append(dataset.box_classes[rows])
        company.append(np.bincount(images)[images])
    kinds = np.concatenate(classes)
    odds = np.cumsum((np.bincount(kinds)[kinds] * np.concatenate(company)) ** -0.5)
    return np.concatenate(objects), odds / odds[-1] if len(odds) else odds


def _images(dataset: Dataset) -> Tensor:
    return torch.from_numpy(image_fingerprints(dataset.files))


def _contents(dataset: Dataset) -> str:
    """It changes with the dataset's images, its labels, or their order."""
    columns = dataset.sizes, dataset.box_images, dataset.box_classes, dataset.boxes, dataset.crowd
    scores = [] if dataset.scores is None else [dataset.scores]
    return content_key(_images(dataset), *(torch.tensor(column) for column in (*columns, *scores)))
