"""How a run's work is spread over its steps, so that an estimate counts the later, dearer parts."""

import math
import time
from dataclasses import dataclass

import numpy as np
from detectron2.config import CfgNode

from ..data import Dataset, Domains
from ..data.streams import SOURCE, batch_size
from ..data.views import view_count
from ..modeling.dinov2 import PATCH
from .resolution import image_sizes, scales
from .stages import Schedule, stage_config, style_probability

# Times per patch, as multiples of the time that the dense head trains on one.
_SMALL_DINO_ON_A_VIEW = 7.0  # with making the view
_SMALL_DINO_ON_AN_IMAGE = 8.5  # whose windows are larger, and overlap
_STYLE = 1.4  # a factor on a view's time
_HEAD_AT_TEST = 0.6
_WARM_UP_STEPS = 10
REPORT_IMAGES = 60  # of each domain, whose features the report shows


def patches_per_image(cfg: CfgNode, datasets: list[Dataset]) -> float:
    """At the test size, on average."""
    sizes = image_sizes(datasets)
    factors = scales(sizes, cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST)
    return float((sizes.prod(1) * factors**2).mean() / PATCH**2)


def patches_per_view(cfg: CfgNode) -> int:
    return math.ceil(cfg.INPUT.VIEWS.SIZE / PATCH) ** 2


@dataclass(frozen=True)
class Work:
    """A run's work if nothing is cached yet.

    With DINOv2 on views, the unit is the time that the dense head trains on one patch. Otherwise it is
    that of `Stage.cost`.

    Attributes:
        steps: [steps]: each step's, with what hooks do before it.
        ending: of the scores and the report after the last step.
    """

    steps: np.ndarray
    ending: float

    @property
    def total(self) -> float:
        return float(self.steps.sum() + self.ending)

    @staticmethod
    def of(cfg: CfgNode, domains: Domains, schedule: Schedule) -> "Work":
        if cfg.INPUT.VIEWS.ENABLED and cfg.MODEL.BACKBONE.NAME == "DINOv2":
            return _on_frozen_features(cfg, domains, schedule)
        return Work(np.concatenate([np.full(len(span), stage.cost) for stage, span in schedule]), 0.0)


def _on_frozen_features(cfg: CfgNode, domains: Domains, schedule: Schedule) -> Work:
    size = (cfg.MODEL.DINO.WIDTH / 384) ** 2 * cfg.MODEL.DINO.DEPTH / 12

    def on_images(datasets: list[Dataset], most: float = math.inf, backbone_passes: int = 1) -> float:
        if not datasets:
            return 0.0
        patches = min(sum(map(len, datasets)), most) * patches_per_image(cfg, datasets)
        return patches * (backbone_passes * size * _SMALL_DINO_ON_AN_IMAGE + _HEAD_AT_TEST)

    steps = np.zeros(cfg.SOLVER.MAX_ITER)
    ending = on_images(domains.test)
    has_cached_source = False
    has_labelled = False
    uncached = int(not cfg.INPUT.VIEWS.SOURCE_COUNT)  # the backbone's passes over an image that it has seen
    for stage, span in schedule:
        own = stage_config(cfg, stage)
        for stream in stage.streams if span else ():
            batch = batch_size(own, stream)
            count = view_count(own, stream)
            styled = style_probability(cfg, stage) if stream == SOURCE else 0.0
            new_plain = 0.0 if stream == SOURCE and count and has_cached_source else 1 - styled
            new_views = size * _SMALL_DINO_ON_A_VIEW * (new_plain + _STYLE * styled)
            first_pass = span[: math.ceil(count / batch)] if count else span
            steps[span] += batch * patches_per_view(cfg)
            steps[first_pass] += batch * patches_per_view(cfg) * new_views
            has_cached_source |= stream == SOURCE
        if span and stage.fixed_labels and has_labelled:
            steps[span.start] += on_images(domains.target, cfg.TEACHER.LABELLED_IMAGES, uncached)
        elif span and stage.fixed_labels:
            has_labelled = True
            steps[span.start] += on_images(domains.target, cfg.TEACHER.LABELLED_IMAGES)
            steps[span.start] += on_images(domains.target, cfg.TEACHER.SCORE_IMAGES)
            if cfg.TEST.REPORT:  # whose first look leaves the test images' features in the cache
                steps[span.start] += ending + on_images(domains.source + domains.target, 2 * REPORT_IMAGES)
                ending = on_images(domains.test, backbone_passes=uncached)
    return Work(steps, ending)


class TimeLeft:
    """Estimates the rest of a run from the pace of its work so far.

    Args:
        start: the first step of this process.

    Attributes:
        done, total: the work after each number of steps, and all of it.
    """

    def __init__(self, work: Work, start: int) -> None:
        self.done = np.append(0, work.steps.cumsum())
        self.total = work.total
        self._mark = start, time.perf_counter()
        self._warm_from = start + _WARM_UP_STEPS

    def step_ended(self, steps: int) -> None:
        if steps == self._warm_from:  # the first steps are slow, above all if they compile
            self._warm_mark = steps, time.perf_counter()
        elif steps == self._warm_from + _WARM_UP_STEPS:
            self._mark = self._warm_mark

    def seconds(self, steps: int) -> float:
        """After this number of steps."""
        since, started = self._mark
        if steps <= since:
            return 0.0
        pace = (time.perf_counter() - started) / (self.done[steps] - self.done[since])
        return float(pace * max(self.total - self.done[steps], 0))
