"""The planning steps of a run that has a trained model in place of a source. Its sizes stay the model's."""

import math
from functools import partial

import numpy as np
from detectron2.modeling import META_ARCH_REGISTRY

from ..checkpoint.settings import detector_name
from ..modeling import Detector
from .catalog import DEFAULT
from .foundation import choose_effort
from .planning import Plan, Step, choose_steps

SOURCE_FREE = "source_free"  # the config for every detector that the default recipe does not train
_DENSE = "source_free_dense"
_EPOCHS = 3  # more would learn the labels' mistakes
_LEAST_SHARE_OF_STEPS = 0.2


def _choose_schedule(plan: Plan) -> None:
    solver = plan.cfg.SOLVER
    images = min(sum(map(len, plan.domains.target)), plan.cfg.TEACHER.LABELLED_IMAGES)
    steps = np.clip(
        _EPOCHS * images / solver.IMS_PER_BATCH, _LEAST_SHARE_OF_STEPS * solver.MAX_ITER, solver.MAX_ITER
    )
    choose_steps(plan, math.ceil(steps), solver.WARMUP_ITERS, checkpoints=4, averages=4)


def _choose_threshold(plan: Plan) -> None:
    detector = META_ARCH_REGISTRY.get(detector_name(plan.cfg))
    plan.choose(
        "SELF_TRAINING.PSEUDO_THRESHOLD", getattr(detector, "usual_threshold", Detector.usual_threshold)
    )


def source_free_recipe(method: str) -> tuple[str, tuple[Step, ...]]:
    """The name of the config and the planning steps, for `DEFAULT` or `SOURCE_FREE`."""
    if method == DEFAULT:
        return _DENSE, (partial(choose_effort, config=_DENSE),)
    return SOURCE_FREE, (_choose_schedule, _choose_threshold)
