"""The stages and the step."""

from typing import Any

from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor

from ...data.streams import SOURCE, TARGET, batch_size
from ...modeling import Detector
from ...structures import Batch
from ..method import Method, Stage, StepInputs
from ..soft_labels import softened
from .config import add_self_training_config, check_self_training_config


@META_ARCH_REGISTRY.register()
class SelfTraining(Method):
    """Trains any detector on the source, and then in rounds: it labels the target, and learns from both.

    The teacher labels whole, clean images. The student learns from augmented ones, in which it must find what
    the teacher would miss there. Each round's student is the next round's teacher. Without a source, a
    trained detector starts with the rounds.

    Args:
        pseudo_threshold, sure_score: the scores between which a label goes from nothing to certain.
        rounds, lr_factor: their number, and the share of the rate that each starts at.
        streams: all that the run has data for.
        source_batch, target_batch: the images that each stream gives a step, once both take part.
    """

    usual_detector = "DenseDetector"
    add_config = staticmethod(add_self_training_config)
    check_config = staticmethod(check_self_training_config)

    @configurable
    def __init__(
        self,
        *,
        detector: Detector,
        pseudo_threshold: float,
        sure_score: float,
        rounds: int,
        lr_factor: float,
        streams: tuple[str, ...],
        source_batch: int,
        target_batch: int,
    ) -> None:
        super().__init__(detector=detector)
        self.pseudo_threshold = pseudo_threshold
        self.sure_score = sure_score
        self.rounds = rounds
        self.lr_factor = lr_factor
        self.streams = streams
        self.source_batch = source_batch
        self.target_batch = target_batch

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        domains = (SOURCE, TARGET) if cfg.DATASETS.TRAIN else (TARGET,)
        return {
            **super().from_config(cfg),
            "pseudo_threshold": cfg.SELF_TRAINING.PSEUDO_THRESHOLD,
            "sure_score": cfg.SELF_TRAINING.SURE_SCORE,
            "rounds": cfg.SELF_TRAINING.ROUNDS,
            "lr_factor": cfg.SELF_TRAINING.LR_FACTOR,
            "streams": (*domains, *dict.fromkeys(name for name, _ in cfg.DATASETS.STREAMS)),
            "source_batch": batch_size(cfg, SOURCE),
            "target_batch": batch_size(cfg, TARGET),
        }

    def plan(self, steps: int, burn_in: int) -> list[Stage]:
        """The first stage sees nothing of the target, so it ends with a true source-only detector."""
        if SOURCE not in self.streams:
            return self._rounds(0, steps)
        source_alone = (
            ("SOLVER.IMS_PER_BATCH", self.source_batch + self.target_batch),
            ("INPUT.SOURCE_AUG.TARGET_STYLE_PROB", 0.0),
        )
        return [
            Stage("source-only", 0, input_overrides=source_alone, anneals=True),
            *self._rounds(burn_in, steps),
        ]

    def _rounds(self, start: int, stop: int) -> list[Stage]:
        return [
            Stage(
                f"round {number + 1}",
                start + (stop - start) * number // self.rounds,
                self.streams,
                lr_factor=self.lr_factor,
                fixed_labels=True,
                anneals=True,
            )
            for number in range(self.rounds)
        ]

    def fixed_labels(self, detections: Tensor) -> Tensor:
        return softened(detections, self.pseudo_threshold, self.sure_score)

    def losses(self, inputs: StepInputs) -> dict[str, Tensor]:
        """One pass for both domains, so that batch norms learn statistics that fit both."""
        return self.detector.losses(Batch.cat(list(inputs.batches.values())))
