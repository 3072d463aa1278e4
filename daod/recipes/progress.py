"""The progress bar of `daod adapt`."""

from detectron2.engine import HookBase
from tqdm import tqdm

_TIMED_STEPS = 30


class Progress(HookBase):
    """A bar over the run's work, and the expected time once a few steps have been timed."""

    replayable = True

    def before_train(self) -> None:
        estimate = self.trainer.time_left
        self.bar = tqdm(
            initial=estimate.done[self.trainer.start_iter],
            total=estimate.total,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed} gone{postfix}",
            mininterval=2,
            miniters=0,
        )

    def after_step(self) -> None:
        trainer = self.trainer
        steps = trainer.iter + 1
        seconds = trainer.time_left.seconds(steps)
        description = f"Step {steps} of {trainer.max_iter}, {trainer.stage.name}"
        self.bar.set_description_str(description, refresh=False)
        self.bar.set_postfix_str(f"{tqdm.format_interval(seconds)} left", refresh=False)
        self.bar.update(trainer.time_left.done[steps] - self.bar.n)
        if steps == trainer.start_iter + _TIMED_STEPS:
            self.bar.write(f"Expected time: about {max(seconds / 60, 1):.0f} min")
        if steps == trainer.max_iter or trainer.stop_signal:
            self.bar.close()
