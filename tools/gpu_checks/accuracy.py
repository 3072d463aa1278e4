"""Items 3 and 4: whole runs on bdd-mini."""

import argparse
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from typing import Any

from adaptation_table import Experiment, Shift, available_shifts

import daod
from daod.config import SHIPPED_CONFIGS, as_overrides
from daod.errors import Stopped

from . import kit, tiny
from .job import Job
from .results import Record, at_least, at_most

# The AP50 that a method must gain over its source-only control. The cheapest runs come first.
_GAINS: dict[str, dict[str, float]] = {
    "soccer": {"night": 3, "fog": 10},
    "aldi": {},
    "mrt": {"night": 4, "fog": 10},
}
_NIGHT_ORACLE = 46.5  # Faster R-CNN R50-FPN, trained with the night's labels


def _shifts(job: Job) -> list[Shift]:
    if job.tiny:
        data = tiny.write_data(job.folder / "drawings")
        return available_shifts(data, data, None)
    assert job.data
    fog = job.folder / "fog"
    if not fog.exists():
        partial = job.folder / "fog.partial"
        subprocess.run([sys.executable, job.data / "make_fog.py", partial], check=True)
        partial.rename(fog)
    return available_shifts(job.data, fog, None)


def _overrides(job: Job, model: str) -> list[Any]:
    if job.tiny:
        weights = tiny.write_dinov2(job.folder / "tiny_dinov2.safetensors") if model == kit.DINOV2 else ""
        return as_overrides(tiny.SETTINGS | tiny.SHORT_RUN | {"MODEL.WEIGHTS": str(weights)})
    return ["MODEL.WEIGHTS", str(job.weights / model) if job.weights else model]


def default_recipe(job: Job) -> Iterator[Record]:
    """Each run starts afresh, since its time counts."""
    overrides = _overrides(job, kit.DINOV2)
    for shift in _shifts(job):
        with tempfile.TemporaryDirectory(dir=job.folder) as output:
            started = time.monotonic()
            result = daod.adapt(shift.source, shift.target, output, shift.test, overrides=overrides)
            minutes = (time.monotonic() - started) / 60
        (score,) = result.scores.values()
        bounds = (_NIGHT_ORACLE, 50) if shift.name == "night" else ()
        yield at_least(f"{shift.name}, AP50", score.metrics["AP50"], *bounds)
        yield at_most(f"{shift.name}, minutes", minutes, goal=5)


def published_methods(job: Job) -> Iterator[Record]:
    """Runs that have finished in `job.folder` are not repeated, and one that was cut off goes on."""
    options = argparse.Namespace(
        output=job.folder / ("tiny_runs" if job.tiny else "runs"),
        configs=SHIPPED_CONFIGS / "bdd-mini",
        opts=_overrides(job, kit.RESNET),
    )
    shifts = _shifts(job)
    experiment = Experiment(options, shifts[:1] if job.tiny else shifts, seed=1)
    for method, gains in _GAINS.items():
        try:
            for _, shift, _, control, adapted, gain in experiment.rows(method, "", {}):
                yield at_least(f"{method}, {shift}, source-only AP50", control)
                yield at_least(f"{method}, {shift}, AP50", adapted)
                yield at_least(f"{method}, {shift}, gain", gain, gains.get(shift))
        except Stopped:
            raise
        except Exception as error:  # the other methods' results are still wanted
            traceback.print_exc()
            yield {"name": method, "error": repr(error)}
