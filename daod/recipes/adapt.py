"""A whole adaptation from datasets alone, with no config."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detectron2.engine import HookBase
from tabulate import tabulate
from tqdm import tqdm

from ..checkpoint.saving import FINAL_MODEL
from ..config import as_overrides, default_config, load_config, lookup, validate
from ..data import load_domains
from ..data.catalog import absolute
from ..engine.run import build_trainer, start_logging
from .planning import RECIPES, choices, starting_config

Datasets = str | Path | Sequence[str | Path]

_UNTIMED_STEPS = 10
_TIMED_STEPS = 20


class Progress(HookBase):
    """A bar over the run's work, in which a step with the target counts for `teaching_cost` without."""

    replayable = True

    def __init__(self, teaching_cost: float) -> None:
        self.teaching_cost = teaching_cost

    def _work(self, steps: int) -> float:
        return sum(
            len(range(span.start, min(span.stop, steps)))
            * (self.teaching_cost if "target" in stage.streams else 1)
            for stage, span in self.trainer.schedule
        )

    def before_train(self) -> None:
        done, total = (self._work(steps) for steps in (self.trainer.start_iter, self.trainer.max_iter))
        layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left"
        self.bar = tqdm(initial=done, total=total, bar_format=layout, smoothing=0.02, mininterval=2)

    def after_step(self) -> None:
        trainer, steps = self.trainer, self.trainer.iter + 1
        self.bar.set_description_str(
            f"Step {steps} of {trainer.max_iter}, {trainer.stage.name}", refresh=False
        )
        self.bar.update(self._work(steps) - self.bar.n)
        if steps == trainer.start_iter + _UNTIMED_STEPS:
            self.mark = time.perf_counter(), self.bar.n
        elif steps == trainer.start_iter + _UNTIMED_STEPS + _TIMED_STEPS:
            pace = (time.perf_counter() - self.mark[0]) / (self.bar.n - self.mark[1])
            self.bar.write(
                f"Expected time: about {max(pace * (self.bar.total - self.bar.n) / 60, 1):.0f} min"
            )
        if steps == trainer.max_iter or trainer.stop_signal:
            self.bar.close()


def _entries(datasets: Datasets | None) -> tuple[str, ...]:
    several = [datasets] if isinstance(datasets, str | Path) else datasets or []
    return tuple(absolute(str(entry)) for entry in several)


def adapt(
    source: Datasets,
    target: Datasets,
    output: str | Path,
    val: Datasets | None = None,
    method: str = "default",
    overrides: Sequence[Any] = (),
) -> None:
    """Train into `output`, or go on with the run that is there. `overrides` are KEY VALUE pairs."""
    output = Path(output)
    datasets = {"TRAIN": source, "TARGET": target} | ({"TEST": val} if val else {})
    settings = as_overrides({f"DATASETS.{key}": _entries(entries) for key, entries in datasets.items()})
    settings += ["OUTPUT_DIR", str(output.resolve()), "TEST.MODELS", "teacher", *overrides]
    device = dict(zip(overrides[::2], overrides[1::2], strict=False)).get(
        "MODEL.DEVICE", default_config().MODEL.DEVICE
    )
    cfg = load_config(starting_config(method, device), settings)
    validate(cfg)
    start_logging(cfg, quiet=True)
    domains = load_domains(cfg)
    chosen = choices(cfg, method, domains, {key: lookup(cfg, key) for key in overrides[::2]})
    cfg.merge_from_list(as_overrides(chosen))

    facts = {
        "Source": f"{sum(map(len, domains.source))} images of {', '.join(domains.classes)}",
        "Target": f"{sum(map(len, domains.target))} images",
        "Method": f"{method}, ResNet-{cfg.MODEL.RESNETS.DEPTH}, on {cfg.MODEL.DEVICE}",
    }
    print(
        tabulate([(name, str(value)) for name, value in (facts | chosen).items()], disable_numparse=True),
        flush=True,
    )
    trainer = build_trainer(cfg, resume=True, domains=domains)
    if trainer.start_iter:
        print(f"Resuming after {trainer.start_iter} steps", flush=True)
    trainer.register_hooks([Progress(RECIPES[method].teaching_cost)])
    trainer.train()
    for scores in trainer.scores.values():
        print(*(score.table() for score in scores.values()), sep="\n")
    print(f"The detector is {output / FINAL_MODEL}; its training config is {output / 'config.yaml'}")
    if cfg.TEST.REPORT:
        print(f"The report is {output / 'report.html'}")
