"""When each of MRT's stages and events happens.

Lengths are in epochs, and an epoch is the run's steps divided by the epochs of all stages. So
SOLVER.MAX_ITER scales the whole schedule.
"""

from dataclasses import dataclass
from itertools import accumulate

from detectron2.config import CfgNode

from ..method import Stage

SOURCE_ONLY = "source-only"
MAE = "MAE"
TEACHING = "teaching"
_COSTS = {SOURCE_ONLY: 1.0, MAE: 2.0, TEACHING: 2.8}


@dataclass(frozen=True)
class Schedule:
    """MRT.STAGES and MRT.MAE laid out over a run of `steps`."""

    cfg: CfgNode
    steps: int

    @property
    def _starts(self) -> list[int]:
        """The first epoch of each stage, then the number of epochs."""
        return [0, *accumulate(self.cfg.MRT.STAGES.EPOCHS)]

    def _step(self, epoch: float) -> int:
        return round(epoch * self.steps / self._starts[-1])

    def start(self, stage: str) -> int:
        return self._step(self._starts[(SOURCE_ONLY, MAE, TEACHING).index(stage)])

    def stages(self) -> list[Stage]:
        cfg = self.cfg
        plan = self.cfg.MRT.STAGES
        no_colour = [(f"INPUT.SOURCE_AUG.{name}_PROB", 0.0) for name in ("JITTER", "GREY", "BLUR")]
        as_in_testing = [
            ("INPUT.MIN_SIZE_TRAIN", (cfg.INPUT.MIN_SIZE_TEST,)),
            ("INPUT.MIN_SIZE_TRAIN_SAMPLING", "choice"),
            ("INPUT.CROP.ENABLED", False),
        ]
        if cfg.INPUT.VIEWS.ENABLED:  # all stages share the views, and so their cached features
            no_colour = []
        stages = []
        for index, name in enumerate((SOURCE_ONLY, MAE, TEACHING)):
            uses_target = name == TEACHING or (name == MAE and cfg.MRT.MAE.DATA != "source")
            drop = plan.LR_DROPS[index]
            for epoch in (0, drop) if 0 < drop < plan.EPOCHS[index] else (0,):
                stage = Stage(
                    name,
                    self._step(self._starts[index] + epoch),
                    streams=("source", "target") if uses_target else ("source",),
                    pseudo_labels=name == TEACHING,
                    burn_in=name != TEACHING,
                    lr_factor=plan.LR_FACTORS[index] * (cfg.SOLVER.GAMMA if epoch else 1),
                    cost=_COSTS[name],
                    resets_optimizer=not epoch,
                    input_overrides=tuple(no_colour if name == SOURCE_ONLY else as_in_testing),
                )
                stages.append(stage)
        return stages

    def mae_weight(self, step: int) -> float:
        """λ_mask."""
        mae = self.cfg.MRT.MAE
        start = self.start(TEACHING)
        if step < self.start(MAE):
            return 0.0
        if step < start or mae.DECAY == "none":
            return mae.WEIGHT
        if mae.DECAY == "linear":
            return mae.WEIGHT * max(self.steps - step, 0) / max(self.steps - start, 1)
        return mae.WEIGHT if step < self._step(self._starts[2] + mae.TEACHING_EPOCHS) else 0.0

    def ends_period(self, steps_done: int, epochs: int) -> bool:
        """Whether a whole number of such periods of the teaching stage has just ended."""
        if steps_done <= self.start(TEACHING):
            return False
        nearest = round((steps_done * self._starts[-1] / self.steps - self._starts[2]) / epochs)
        return self._step(self._starts[2] + nearest * epochs) == steps_done
