"""The two stages and the step."""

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
    """Trains any detector on the source, lets it label the target once, and then trains it on both.

    The teacher labels whole, clean images. The student learns from crops at other scales and in other
    colours, so it must find what the teacher would miss there. Fixed labels cannot drift into a collapse.

    Args:
        pseudo_threshold, sure_score: the scores between which a label goes from nothing to certain.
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
        streams: tuple[str, ...],
        source_batch: int,
        target_batch: int,
    ) -> None:
        super().__init__(detector=detector)
        self.pseudo_threshold = pseudo_threshold
        self.sure_score = sure_score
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
            "streams": (*domains, *dict.fromkeys(name for name, _ in cfg.DATASETS.STREAMS)),
            "source_batch": batch_size(cfg, SOURCE),
            "target_batch": batch_size(cfg, TARGET),
        }

    def plan(self, steps: int, burn_in: int) -> list[Stage]:
        """The first stage sees nothing of the target, so it ends with a true source-only detector."""
        if SOURCE not in self.streams:
            return [Stage("self-training", 0, self.streams, fixed_labels=True, anneals=True)]
        source_alone = (
            ("SOLVER.IMS_PER_BATCH", self.source_batch + self.target_batch),
            ("INPUT.SOURCE_AUG.TARGET_STYLE_PROB", 0.0),
        )
        return [
            Stage("source-only", 0, input_overrides=source_alone, anneals=True),
            Stage("self-training", burn_in, self.streams, fixed_labels=True, anneals=True),
        ]

    def fixed_labels(self, detections: Tensor) -> Tensor:
        return softened(detections, self.pseudo_threshold, self.sure_score)

    def losses(self, inputs: StepInputs) -> dict[str, Tensor]:
        """One pass for both domains, so that batch norms learn statistics that fit both."""
        return self.detector.losses(Batch.cat(list(inputs.batches.values())))
