"""The planning steps of the default recipe, and its cost on this machine."""

import math
import time

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm

from ..checkpoint.settings import SIZE_KEYS
from ..config import SHIPPED_CONFIGS, load_config
from ..data import Domains
from ..data.streams import SOURCE, TARGET, batch_size
from ..data.workers import worker_count
from ..engine.resolution import image_sizes, learnable_size
from ..engine.stages import lay_out
from ..engine.work import REPORT_IMAGES, Work, patches_per_image, patches_per_view
from ..errors import DaodError
from ..layers.precision import autocast_dtype
from ..methods import Method, build_method
from ..methods.method import method_class
from ..methods.self_training import SelfTraining
from ..modeling.dinov2 import PATCH
from ..structures import round_up
from .planning import Plan, choose_steps, long_side

_MAX_ENLARGEMENT = 2  # more patches than that find nothing new
_LEAST_SHORT_SIDE = 16 * PATCH
_HURRIED_SHORT_SIDE = 34 * PATCH
_HURRIED_MINUTES = 8
_FULL_SOURCE = 750  # the images from which a source gets the whole schedule
_LEAST_EFFORT = 0.25  # for a small source, as a share of that schedule
_EFFORTS = np.geomspace(0.02, 8, 80)  # those that a time budget chooses from
_AVERAGED_SHARE = 0.03  # of the whole schedule, which the teacher's average spans
_USUAL_PATCHES = 2850  # in an image of 16:9 at the usual size
_HEAD_GFLOP = 0.0125  # of matrix products, which take as long as the dense head trains on one patch
_STARTING_SECONDS = 20
_VIEW_SECONDS = 0.016  # of one core, to make a view: 0.012 plain, and 0.027 in the target's style
_PYTHON_SECONDS = 0.01  # of a step on a GPU, for the optimiser and the hooks


def choose_test_size(plan: Plan) -> None:
    """Small images are enlarged, since a patch of 14 pixels is coarse for small objects."""
    domains = plan.domains
    native = min(np.median(image_sizes(side).min(1)) for side in (domains.source, domains.target) if side)
    wanted = plan.cfg.INPUT.MIN_SIZE_TEST
    if plan.minutes and plan.minutes < _HURRIED_MINUTES:
        wanted = _HURRIED_SHORT_SIDE
    enlarged = max(round_up(int(_MAX_ENLARGEMENT * native), PATCH), _LEAST_SHORT_SIDE)
    short = plan.choose("INPUT.MIN_SIZE_TEST", min(wanted, enlarged))
    plan.choose("INPUT.MAX_SIZE_TEST", long_side(plan, short))
    if not any(key.startswith(SIZE_KEYS) for key in plan.fixed):
        for key, value in learnable_size(plan.cfg, domains).items():
            plan.choose(key, value)
    whole = round_up(plan.cfg.INPUT.MIN_SIZE_TEST or plan.cfg.INPUT.VIEWS.SIZE, PATCH)
    plan.choose("INPUT.VIEWS.SIZE", max(min(plan.cfg.INPUT.VIEWS.SIZE, whole), 2 * PATCH))


def choose_effort(plan: Plan, config: str = "default") -> None:
    """The numbers of steps, views and labelled target images: all one share of the shipped config's."""
    usual = load_config(SHIPPED_CONFIGS / plan.budget.configs / f"{config}.yaml")
    if not plan.minutes:
        share = sum(map(len, plan.domains.source or plan.domains.target)) / _FULL_SOURCE
        _set_effort(plan, usual, float(np.clip(share, _LEAST_EFFORT, 1)))
        return
    estimator = Estimator(plan.cfg, plan.domains)
    for effort in _EFFORTS[::-1]:
        _set_effort(plan, usual, float(effort))
        if estimator.minutes(plan.cfg) <= plan.minutes:
            return
    raise DaodError(
        f"{plan.minutes:g} minutes are too few: this data needs {math.ceil(estimator.minutes(plan.cfg))} "
        "on this machine. Fewer --val images or a lower INPUT.MIN_SIZE_TEST need less"
    )


def _set_effort(plan: Plan, usual: CfgNode, effort: float) -> None:
    usual_steps = usual.SOLVER.MAX_ITER
    if not plan.cfg.TEACHER.BURN_IN:  # a trained model needs only the rounds
        usual_steps = (1 - usual.TEACHER.BURN_IN) * usual_steps
    steps = plan.fixed.get("SOLVER.MAX_ITER", max(round(effort * usual_steps / 10) * 10, 10))
    effort = min(effort, steps / usual_steps)
    averages = steps / (_AVERAGED_SHARE * effort * usual.SOLVER.MAX_ITER)
    choose_steps(plan, steps, usual.SOLVER.WARMUP_ITERS, checkpoints=8, averages=averages)
    shrinking = min(_USUAL_PATCHES / patches_per_image(plan.cfg, plan.domains.target), 1)
    for key, share in (("LABELLED_IMAGES", effort), ("SCORE_IMAGES", min(effort, 1))):
        plan.choose(f"TEACHER.{key}", math.ceil(share * shrinking * usual.TEACHER[key]))
    if not usual.INPUT.VIEWS.SOURCE_COUNT:
        return
    counts = {key: usual.INPUT.VIEWS[key] for key in ("SOURCE_COUNT", "TARGET_COUNT")}
    room = 0.9 * plan.cfg.DATALOADER.CACHE_GIB - _image_gib(plan.cfg, plan.domains)
    room = max(room, plan.cfg.DATALOADER.CACHE_GIB / 2)  # too many whole images only cost a second pass
    share = min(effort, room / _view_gib(plan.cfg, plan.domains, *counts.values())) if room else effort
    for key, count in counts.items():
        plan.choose(f"INPUT.VIEWS.{key}", math.ceil(share * count))


def _feature_bytes(cfg: CfgNode) -> int:
    return len(cfg.MODEL.DINO.TAPS) * cfg.MODEL.DINO.WIDTH


def _view_gib(cfg: CfgNode, domains: Domains, source_views: int, target_views: int) -> float:
    rounds = cfg.SELF_TRAINING.ROUNDS if method_class(cfg) is SelfTraining else 1
    views = rounds * target_views * (1 + len(domains.extra))
    if domains.source:
        views += source_views * (1 + cfg.INPUT.SOURCE_AUG.TARGET_STYLE_PROB)
    return views * patches_per_view(cfg) * (_feature_bytes(cfg) + 3 * PATCH**2) / 2**30


def _image_gib(cfg: CfgNode, domains: Domains) -> float:
    labelled = min(cfg.TEACHER.LABELLED_IMAGES, sum(map(len, domains.target)))
    images = labelled + sum(map(len, domains.test)) + 2 * REPORT_IMAGES + cfg.TEACHER.SCORE_IMAGES
    return images * patches_per_image(cfg, domains.target + domains.test) * _feature_bytes(cfg) / 2**30


def cache_gib(cfg: CfgNode, domains: Domains) -> float:
    """The most that a run adds to the cache."""
    views = cfg.INPUT.VIEWS
    if not views.SOURCE_COUNT:
        return 0.0
    wanted = _view_gib(cfg, domains, views.SOURCE_COUNT, views.TARGET_COUNT) + _image_gib(cfg, domains)
    return min(wanted, cfg.DATALOADER.CACHE_GIB)


class Estimator:
    """A run's time on this machine, from the speed of one matrix product, if nothing is cached yet."""

    def __init__(self, cfg: CfgNode, domains: Domains) -> None:
        self.domains = domains
        self.method: Method = build_method(cfg)
        self.gflop_per_second = _matrix_speed(cfg)

    def minutes(self, cfg: CfgNode) -> float:
        steps = cfg.SOLVER.MAX_ITER
        schedule = lay_out(self.method.plan(steps, round(cfg.TEACHER.BURN_IN * steps)), steps, steps)
        seconds = Work.of(cfg, self.domains, schedule).total * _HEAD_GFLOP / self.gflop_per_second
        if cfg.MODEL.DEVICE.startswith("cuda"):
            seconds = max(seconds, steps * _least_step_seconds(cfg))
        return (seconds + _STARTING_SECONDS) / 60


def _least_step_seconds(cfg: CfgNode) -> float:
    """A fast GPU waits for the loader's workers, or else for Python."""
    views = (batch_size(cfg, SOURCE) + batch_size(cfg, TARGET)) / comm.get_world_size()
    return max(views * _VIEW_SECONDS / max(worker_count(cfg), 1), _PYTHON_SECONDS)


def _matrix_speed(cfg: CfgNode) -> float:
    """In GFLOP per second, for the shape of the backbone's widest layer."""
    device = torch.device(cfg.MODEL.DEVICE)
    dtype = autocast_dtype(device) if cfg.SOLVER.AMP.ENABLED else None
    tokens, weights = (torch.ones(rows, 384, dtype=dtype, device=device) for rows in (1152, 1536))
    times = []
    for _ in range(30):
        started = time.perf_counter()
        (tokens @ weights.T)[0, 0].item()  # which waits for a GPU
        times.append(time.perf_counter() - started)
    return 2 * tokens.numel() * len(weights) / float(np.median(times)) / 1e9
