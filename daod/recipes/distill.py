"""Turning an accurate, slow model into a small, fast one, with no config."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode

from ..checkpoint.settings import with_defaults
from ..config import as_overrides
from ..config.class_names import Classes, Renames, with_class_overrides
from ..data import load_domains
from ..data.statistics import class_statistics
from ..engine.labeller import Labeller
from ..engine.output import open_run
from ..engine.resolution import image_sizes, scales
from ..engine.run import read_start
from ..errors import DaodError
from ..evaluation.limits import detector_limits
from ..methods.distillation.features import dinov2_in
from ..structures import round_up
from .planning import Plan, Step, choose_anchors, choose_limits
from .running import Datasets, RunResult, planned, recipe_config, run_settings, train_planned
from .summary import print_plan, seconds_per_image

STUDENTS = {"dense": "distill", "rcnn": "distill_rcnn"}  # and their shipped configs

_SHARE_OF_DINO_SIZE = 0.77  # a ResNet's maps are finer than DINOv2's patches, so it needs fewer pixels
_FULL_DATA = 1500  # the images from which a run gets the whole schedule
_LEAST_EFFORT = 0.25  # as a share of that schedule


def distill(
    model: str | Path,
    target: Datasets,
    output: str | Path,
    source: Datasets = None,
    val: Datasets = None,
    student: str = "dense",
    overrides: Sequence[Any] = (),
    *,
    classes: Classes = None,
    rename: Renames = None,
) -> RunResult:
    """Train a student of `model` into `output`, or go on with the run that is there.

    Args:
        model: a trained daod model: the teacher.
        target: one or several datasets, which the teacher labels. Their own labels are not read.
        source: one or several labelled datasets, which the student learns from too.
        val: one or several labelled datasets, on which both models are only scored.
        student: "dense", or "rcnn" for a stock Detectron2 model.
        overrides: KEY VALUE pairs, which win over every choice.
        classes, rename: the teacher's classes to keep; and names in the labels, each with the teacher's.
    """
    if student not in STUDENTS:
        raise DaodError(f"the student must be one of {', '.join(STUDENTS)}, not {student!r}")
    if not (model and target):
        raise DaodError("distilling needs a trained model and a target")
    settings = run_settings(source, target, val, output)
    settings |= {"TEACHER.LABELLER": str(Path(model).expanduser().resolve()), "TEST.MODELS": "student"}
    overrides = [*as_overrides(settings), *with_class_overrides(overrides, classes, rename)]
    cfg = recipe_config(STUDENTS[student], overrides)
    with open_run(cfg, quiet=True):
        start = read_start(cfg, resume=True)
        teacher = start.labeller
        if teacher is None:
            raise DaodError("TEACHER.LABELLER is the model to distill, and cannot be empty")
        cfg = _with_classes_of(teacher, cfg)
        domains = load_domains(cfg, teacher.model.classes)
        cfg, chosen = planned(cfg, _planning_steps(teacher, student, bool(domains.source)), start, domains)
        print_plan(cfg, "distillation", domains, {"Teacher": model} | chosen)
        result = train_planned(cfg, start, domains, output)

    teacher_seconds = seconds_per_image(teacher.model.cfg, teacher.model.detector, domains.target[0])
    speed = teacher_seconds / result.seconds_per_image
    print(f"The teacher takes {1000 * teacher_seconds:.0f} ms, {speed:.1f} times as long")
    for name, score in teacher.scores.items():
        own = result.scores[name].metrics["AP50"]
        print(f"AP50 on {name}: {own:.1f} for the student, {score.metrics['AP50']:.1f} for the teacher")
    return result


def _with_classes_of(teacher: Labeller, cfg: CfgNode) -> CfgNode:
    """The student has the teacher's classes or some of them, and the labels' names can only move to those."""
    kept = {"DATASETS.CLASSES": teacher.model.classes, "DATASETS.RENAME": teacher.model.cfg.DATASETS.RENAME}
    cfg = with_defaults(cfg, kept, "as the teacher")
    teacher.require_classes(cfg.DATASETS.CLASSES)
    if "DATASETS.RENAME" in cfg.GIVEN_KEYS:
        teacher.require_classes([new for _, new in cfg.DATASETS.RENAME])
    return cfg


def _planning_steps(teacher: Labeller, student: str, has_source: bool) -> list[Step]:
    steps: list[Step] = [
        partial(step, teacher=teacher) for step in (_choose_from_teacher, _choose_views_and_steps)
    ]
    if not has_source:
        return [*steps, _choose_target_alone]
    return [*steps, choose_anchors, choose_limits] if student == "rcnn" else [*steps, choose_limits]


def _choose_from_teacher(plan: Plan, teacher: Labeller) -> None:
    """The teacher's input size and limits already fit the data, also where there is no source to tell."""
    own = teacher.model.cfg
    short = own.INPUT.MIN_SIZE_TEST
    if dinov2_in(teacher.model.detector):
        short = round_up(round(_SHARE_OF_DINO_SIZE * short), 16)
    short = plan.choose("INPUT.MIN_SIZE_TEST", short)
    factor = short / own.INPUT.MIN_SIZE_TEST if short and own.INPUT.MIN_SIZE_TEST else 1
    plan.choose("INPUT.MAX_SIZE_TEST", round(factor * own.INPUT.MAX_SIZE_TEST))
    # A threshold that suits the teacher's source can be too high for the target, where its scores are lower.
    usual_threshold = type(teacher.model.detector).usual_threshold
    plan.choose("DISTILL.PSEUDO_THRESHOLD", min(teacher.model.threshold, usual_threshold))
    for key, value in detector_limits(plan.cfg, own.TEST.DETECTIONS_PER_IMAGE // 2).items():
        plan.choose(key, value)


def _choose_views_and_steps(plan: Plan, teacher: Labeller) -> None:
    """Views grow, up to twice the side, to hold large objects. Fewer steps then keep the time."""
    cfg = plan.cfg
    domains = plan.domains
    sizes = image_sizes(domains.target)
    short = np.median(sizes.min(1) * scales(sizes, cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST))
    statistics = class_statistics(domains.source) or teacher.source_statistics(domains.classes)
    large_object = short * max((size for own in statistics.values() for size in own["sizes"]), default=0)
    usual_side = cfg.INPUT.VIEWS.SIZE
    side = min(np.clip(1.5 * large_object, usual_side, 2 * usual_side), short)
    side = plan.choose("INPUT.VIEWS.SIZE", round_up(max(round(side), 1), 32))

    images = sum(map(len, domains.source)) + min(len(sizes), cfg.TEACHER.LABELLED_IMAGES)
    effort = max(min(images / _FULL_DATA, (usual_side / side) ** 2, 1), _LEAST_EFFORT)
    steps = plan.choose("SOLVER.MAX_ITER", round(effort * cfg.SOLVER.MAX_ITER))
    plan.choose("SOLVER.WARMUP_ITERS", min(cfg.SOLVER.WARMUP_ITERS, steps // 10))


def _choose_target_alone(plan: Plan) -> None:
    solver = plan.cfg.SOLVER
    plan.choose("SOLVER.TARGET_IMS_PER_BATCH", solver.IMS_PER_BATCH + solver.TARGET_IMS_PER_BATCH)
