"""Training steps through the real trainer, with every loss active."""

import argparse
import contextlib
import importlib.util
import itertools
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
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
    method: str
    batch: int
    settings: dict[str, Any] = field(default_factory=dict)
    sizes: Sequence[Size] = (CITYSCAPES,)
    boxes: int = 18  # per image, of both labels and pseudo labels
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
    pass


class Stopwatch(HookBase):
    """Times the steps after a warm-up together, so that waiting for the device is not added to each."""

    replayable = True

    def __init__(self, warm_up: int, steps: int) -> None:
        self.marks, self.times = (0, warm_up, warm_up + steps), list[float]()

    def before_step(self) -> None:
        if self.trainer.iter in self.marks:
            self.times.append(now_ms(self.trainer.device))
        if self.trainer.iter == self.marks[-1]:
            self.labels = self.trainer.inputs[0].target.labels.valid.sum(1).tolist()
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
        shipped_config(case.method, args.device, settings | case.settings | args.overrides)
    )
    as_if_trained(trainer.student)
    trainer.copy_detector(trainer.student.network, trainer.teacher)
    kept = [*itertools.islice(trainer.load_batches(), 2)]
    if not case.from_disk:
        trainer.load_batches = lambda: (batches for batches in itertools.cycle(kept))  # type: ignore[method-assign]
    _set_threshold(trainer, kept[0][1].to(args.device), case.boxes)
    return trainer, kept[0][0].to(args.device)


def run(args: argparse.Namespace) -> Iterator[list[Any]]:
    device, on_gpu = args.device, args.device.type == "cuda"
    for name in args.cases:
        case = CASES[name]
        # The loader starts with a full queue, and mixed sizes bring new shapes for a while.
        warm_up, steps = (_WARM_UP, 4 * args.repeats) if on_gpu else (1, args.repeats)
        stopwatch = Stopwatch(warm_up * (5 if case.from_disk else 1), steps * (3 if case.from_disk else 1))
        with tempfile.TemporaryDirectory() as folder:
            trainer, batch = prepare(case, args, Path(folder))
            trainer.register_hooks([stopwatch])
            with contextlib.suppress(Finished):
                trainer.train()
        cfg, half_dtype = trainer.cfg, trainer.half_dtype
        del trainer
        (_, first, last), (started, warm, ended) = stopwatch.marks, stopwatch.times
        labels = statistics.mean(stopwatch.labels)
        yield [
            name,
            "daod",
            (ended - warm) / (last - first),
            peak_gib(device),
            labels,
            (warm - started) / 1000,
        ]
        peak_gib(device)

        rcnn = case.method == "soccer"
        if case.peer and args.peers and (rcnn or importlib.util.find_spec("transformers")):
            for dtype in dict.fromkeys([None, half_dtype]):
                step = (peers.rcnn_step if rcnn else peers.detr_step)(cfg, batch, dtype)
                ms = median_ms(step, device, min(args.repeats, 3), warm_up=2 if on_gpu else 1)
                del step
                yield [
                    name,
                    f"{'Detectron2' if rcnn else 'transformers'}, {dtype or torch.float32}",
                    ms,
                    peak_gib(device),
                ]
