"""Training steps through the real trainer, with every loss active."""

import argparse
import contextlib
import importlib.util
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import HookBase

from daod.engine.run import build_trainer
from daod.engine.trainer import Trainer
from daod.layers.precision import autocast
from daod.structures import Batch

from . import peers
from .timing import median_ms, now_ms, peak_gib
from .workloads import CITYSCAPES, Size, as_if_trained, shipped_config, write_dataset

HEADERS = ["case", "implementation", "ms", "peak GiB", "pseudo labels", "warm-up, s"]
_WARM_UP = 8


@dataclass(frozen=True)
class Case:
    """A training workload.

    Args:
        method: the name of a config in configs/base.
        batch: the images in a step from each of the source and the target.
        settings: config keys to change.
        sizes: the (height, width) that the image files take in turn.
        boxes: the mean number of labels in an image, and of pseudo labels.
        from_disk: whether steps read their images. Otherwise two batches in memory alternate.
        peer: whether to time another implementation of the same passes too.
    """

    method: str
    batch: int
    settings: dict[str, Any] = field(default_factory=dict)
    sizes: Sequence[Size] = (CITYSCAPES,)
    boxes: int = 18
    from_disk: bool = False
    peer: bool = False


_SOCCER = Case("soccer", 1, {"DATALOADER.FILTER_EMPTY_ANNOTATIONS": False})
_MRT = Case("mrt", 8, {"MRT.STAGES.EPOCHS": (0, 0, 80), "MRT.MAE.TEACHING_EPOCHS": 0})
_SMALL = {"INPUT.MIN_SIZE_TRAIN": (360,), "INPUT.MIN_SIZE_TEST": 360}
_MIXED = [
    (1024, 2048),
    (720, 1280),
    (480, 640),
    (640, 480),
    (1052, 1914),
    (375, 1242),
    (600, 600),
    (500, 333),
    (768, 1366),
    (427, 640),
    (900, 1600),
]
CASES = {
    "soccer-1": replace(_SOCCER, peer=True),
    "soccer-4": replace(_SOCCER, batch=4, peer=True),
    "mrt": replace(_MRT, peer=True),
    "mrt-mae": replace(_MRT, settings=_MRT.settings | {"MRT.MAE.TEACHING_EPOCHS": 80}),
    "soccer-4-png": replace(_SOCCER, batch=4, from_disk=True),
}
for _name, _case in (("soccer", _SOCCER), ("mrt", _MRT)):
    CASES |= {
        f"{_name}-png": replace(_case, from_disk=True),
        f"{_name}-small": replace(
            _case, batch=8, settings=_case.settings | _SMALL, sizes=[(360, 640)], peer=True
        ),
        f"{_name}-mixed": replace(_case, sizes=_MIXED, from_disk=True),
        f"{_name}-0-boxes": replace(_case, boxes=0),
        f"{_name}-200-boxes": replace(_case, boxes=200),
    }


class Finished(Exception):
    """Ends training without its last checkpoint and evaluation."""


class Stopwatch(HookBase):
    """Times the steps after a warm-up together, so that waiting for the device is not added to each.

    Args:
        warm_up: the number of steps before those that count.
        steps: the number that count. After them it raises `Finished`.
    """

    replayable = True

    def __init__(self, warm_up: int, steps: int) -> None:
        self.warm_up = warm_up
        self.steps = steps

    def before_step(self) -> None:
        step = self.trainer.iter
        if step == 0:
            self._started = now_ms(self.trainer.device)
        elif step == self.warm_up:
            self._warm = now_ms(self.trainer.device)
            self.warm_up_seconds = (self._warm - self._started) / 1000
        elif step == self.warm_up + self.steps:
            self.step_ms = (now_ms(self.trainer.device) - self._warm) / self.steps
            self.pseudo_labels = self.trainer.inputs[0].target.labels.valid.sum(1).float().mean().item()
            raise Finished

    def after_step(self) -> None:
        assert self.trainer.step_applied


@torch.no_grad()
def _set_threshold(trainer: Trainer, target: Batch, wanted: int) -> None:
    """So that the random teacher gives about `wanted` pseudo labels per image."""
    student: Any = trainer.student

    def set_to(value: float) -> None:
        if hasattr(student, "thresholds"):
            student.thresholds.values.fill_(value)
        else:
            student.pseudo_threshold = value

    set_to(0.0)
    with autocast(trainer.device, trainer.half_dtype):
        found = student.pseudo_labels(trainer.teacher, target)
    scores = [*sorted(found.scores[found.valid].tolist(), reverse=True), 0.0]
    set_to(scores[min(wanted * len(target), len(scores) - 1)])


def prepare(case: Case, args: argparse.Namespace, folder: Path) -> tuple[Trainer, Batch]:
    """The trainer, and a source batch on its device."""
    dataset = write_dataset(folder / "data", case.sizes, case.boxes, images=88)
    settings = {
        "DATASETS.TRAIN": dataset,
        "DATASETS.TARGET": dataset,
        "OUTPUT_DIR": str(folder),
        "TEST.REPORT": False,
        "SOLVER.IMS_PER_BATCH": case.batch,
        "SOLVER.BASE_LR": 1e-12,  # keeps the number of pseudo labels steady
        "TEST.DETECTIONS_PER_IMAGE": max(case.boxes, 100),
    }
    trainer = build_trainer(
        shipped_config(f"base/{case.method}", args.device, settings | case.settings | args.overrides)
    )
    as_if_trained(trainer.student)
    trainer.copy_student_to_teacher()
    kept = list(itertools.islice(trainer.load_batches(), 2))
    if not case.from_disk:
        trainer.load_batches = lambda: (batches for batches in itertools.cycle(kept))  # type: ignore[method-assign]
    _set_threshold(trainer, kept[0]["target"].to(args.device), case.boxes)
    return trainer, kept[0]["source"].to(args.device)


def _stopwatch(case: Case, args: argparse.Namespace) -> Stopwatch:
    on_gpu = args.device.type == "cuda"
    warm_up = _WARM_UP if on_gpu else 1
    steps = 4 * args.repeats if on_gpu else args.repeats
    if case.from_disk:  # the loader starts with a full queue, and mixed sizes bring new shapes for a while
        return Stopwatch(5 * warm_up, 3 * steps)
    return Stopwatch(warm_up, steps)


def _time_peer(
    case: Case, args: argparse.Namespace, cfg: CfgNode, batch: Batch, half_dtype: torch.dtype | None
) -> Iterator[list[Any]]:
    """The peer's name, time and memory, in fp32 and in the half precision that daod used."""
    if case.method == "soccer":
        peer = "Detectron2"
        build_step = peers.rcnn_step
    elif importlib.util.find_spec("transformers"):
        peer = "transformers"
        build_step = peers.detr_step
    else:
        return
    warm_up = 2 if args.device.type == "cuda" else 1
    for dtype in [None] if half_dtype is None else [None, half_dtype]:
        ms = median_ms(build_step(cfg, batch, dtype), args.device, min(args.repeats, 3), warm_up=warm_up)
        yield [f"{peer}, {dtype or torch.float32}", ms, peak_gib(args.device)]


def run(args: argparse.Namespace) -> Iterator[list[Any]]:
    """A row of `HEADERS` for each case and implementation."""
    for name in args.cases:
        case = CASES[name]
        stopwatch = _stopwatch(case, args)
        with tempfile.TemporaryDirectory() as folder:
            trainer, batch = prepare(case, args, Path(folder))
            trainer.register_hooks([stopwatch])
            with contextlib.suppress(Finished):
                trainer.train()
        cfg = trainer.cfg
        half_dtype = trainer.half_dtype
        del trainer
        peak = peak_gib(args.device)
        yield [name, "daod", stopwatch.step_ms, peak, stopwatch.pseudo_labels, stopwatch.warm_up_seconds]

        peak_gib(args.device)  # so that the peer's peak starts from nothing
        if case.peer and args.peers:
            for row in _time_peer(case, args, cfg, batch, half_dtype):
                yield [name, *row]
