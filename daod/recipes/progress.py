"""The progress bar of `daod adapt`."""

import time

from detectron2.engine import HookBase
from tqdm import tqdm

from ..data.streams import TARGET

_UNTIMED_STEPS = 10
_TIMED_STEPS = 20


class Progress(HookBase):
    """A bar over the run's work, and the expected time once a few steps have been timed.

    Args:
        teaching_cost: the time of a step with the target, in steps without.
    """

    replayable = True

    def __init__(self, teaching_cost: float) -> None:
        self.teaching_cost = teaching_cost

    def _work(self, steps: int) -> float:
        """Of the run's first `steps`, in steps without the target."""
        work = 0.0
        for stage, span in self.trainer.schedule:
            cost = self.teaching_cost if TARGET in stage.streams else 1
            work += cost * len(range(span.start, min(span.stop, steps)))
        return work

    def before_train(self) -> None:
        self.bar = tqdm(
            initial=self._work(self.trainer.start_iter),
            total=self._work(self.trainer.max_iter),
            bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left",
            smoothing=0.02,
            mininterval=2,
        )

    def after_step(self) -> None:
        trainer = self.trainer
        steps = trainer.iter + 1
        description = f"Step {steps} of {trainer.max_iter}, {trainer.stage.name}"
        self.bar.set_description_str(description, refresh=False)
        self.bar.update(self._work(steps) - self.bar.n)
        if steps == trainer.start_iter + _UNTIMED_STEPS:
            self.timed_since = time.perf_counter()
            self.untimed_work = self.bar.n
        elif steps == trainer.start_iter + _UNTIMED_STEPS + _TIMED_STEPS:
            pace = (time.perf_counter() - self.timed_since) / (self.bar.n - self.untimed_work)
            minutes = pace * (self.bar.total - self.bar.n) / 60
            self.bar.write(f"Expected time: about {max(minutes, 1):.0f} min")
        if steps == trainer.max_iter or trainer.stop_signal:
            self.bar.close()
