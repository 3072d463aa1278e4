"""What the trainer asks of a method, and which detector a method holds."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from detectron2.config import CfgNode, configurable
from detectron2.engine import HookBase
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor

from ..errors import DaodError
from ..modeling import Detector, StockDetector
from ..modeling.names import KeepsTensorNames
from ..structures import Batch, Labels


@dataclass(frozen=True)
class Stage:
    """A stretch of a run. It lasts until the next stage starts.

    Attributes:
        start: its first step.
        streams: each step gets a batch from these: "source", "target", or a name in DATASETS.STREAMS.
        pseudo_labels: the method's `pseudo_labels` gives the target's batch its labels.
        fixed_labels: instead, the teacher labels whole target images once, as the stage starts. The method's
            `fixed_labels` picks from its detections, and the target is then loaded like a labelled set.
        burn_in: the teacher does not exist yet. It starts from the student afterwards.
        lr_factor: on top of the solver's schedule.
        anneals: the rate also falls, linearly to a twentieth, over the stage's second half.
        cost: the time of one of its steps, relative to a step on the source alone, for estimates.
        input_overrides: (key, value) pairs that the loader and the augmentation use in this stage.
    """

    name: str
    start: int
    streams: tuple[str, ...] = ("source",)
    pseudo_labels: bool = False
    burn_in: bool = False
    lr_factor: float = 1.0
    resets_optimizer: bool = False
    input_overrides: tuple[tuple[str, Any], ...] = ()
    fixed_labels: bool = False
    anneals: bool = False
    cost: float = 1.0

    @property
    def is_taught(self) -> bool:
        """Whether the target has labels from the teacher."""
        return self.pseudo_labels or self.fixed_labels


@dataclass(frozen=True)
class StepInputs:
    """One forward pass's share of a step.

    Attributes:
        batches: one for each of the stage's streams, all padded to the same size.
        teacher: None during the burn-in.
    """

    step: int
    stage: Stage
    batches: Mapping[str, Batch]
    teacher: Detector | None = None

    @property
    def source(self) -> Batch:
        return self.batches["source"]

    @property
    def target(self) -> Batch | None:
        """None in a stage without that stream."""
        return self.batches.get("target")


class Method(KeepsTensorNames):
    """A meta-architecture that trains the detector it holds. This base class trains on the source alone.

    In training mode it maps `StepInputs` to named losses, with the same names on every step and rank. Each
    loss is a mean over images. In eval mode it is an ordinary Detectron2 model. In `state_dict()` the
    detector's tensors keep their own names.

    A subclass may have the static methods `add_config(cfg)` and `check_config(cfg)` for keys of its own.

    Args:
        detector: the network that it trains, and that the teacher averages.

    Attributes:
        usual_detector: what it holds if MODEL.DETECTOR is empty.
        needed_detector: the class that MODEL.DETECTOR must derive from, if any.
    """

    usual_detector: ClassVar[str] = "PaddedRCNN"
    needed_detector: ClassVar[type[Detector] | None] = None

    @configurable
    def __init__(self, *, detector: Detector) -> None:
        super().__init__("detector")
        self.detector = detector

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {"detector": new_detector(cfg)}

    def forward(self, inputs: Any) -> Any:
        return self.losses(inputs) if self.training else self.detector(inputs)

    def plan(self, steps: int, burn_in: int) -> list[Stage]:
        """The run's stages in order, given its length and that of TEACHER.BURN_IN in steps."""
        return [Stage("burn-in", 0, burn_in=True), Stage("source-only", burn_in)]

    def losses(self, inputs: StepInputs) -> dict[str, Tensor]:
        return self.detector.losses(inputs.source)

    def pseudo_labels(self, teacher: Any, target: Batch) -> Labels:
        """What the teacher finds in the weak view. Needed if a stage asks for pseudo labels."""
        raise NotImplementedError

    def fixed_labels(self, detections: Tensor) -> Tensor:
        """The rows to train on, for a stage with `fixed_labels`, each with the score that it is taught with.

        Args:
            detections: [n, 7] on the CPU, with the columns image, class, score, x0, y0, x1, y1.
        """
        raise NotImplementedError

    def learn_from(self, labeller: Detector) -> None:
        """Called with the frozen detector of TEACHER.LABELLER, if any, before the optimiser is built."""

    def hooks(self) -> list[HookBase]:
        """Hooks that run after the teacher's update and before checkpoints and evaluation."""
        return []

    def variant(self, step: int) -> Hashable:
        """All that `losses` takes from the step's number. Steps of one variant may share a CUDA graph."""
        return None

    def target_views(self, target: Batch) -> dict[str, Tensor]:
        """The student's views of the target, [B, 3, H, W] uint8 RGB, for the training pictures."""
        return {"student": target.student_view}


def _is_a(name: str, base: type) -> bool:
    architecture = META_ARCH_REGISTRY.get(name)
    return isinstance(architecture, type) and issubclass(architecture, base)


def method_class(cfg: CfgNode) -> type[Method]:
    name = cfg.MODEL.META_ARCHITECTURE
    return META_ARCH_REGISTRY.get(name) if _is_a(name, Method) else Method


def _detector_name(cfg: CfgNode) -> str:
    architecture = cfg.MODEL.META_ARCHITECTURE
    method = method_class(cfg)
    if method is Method:
        if cfg.MODEL.DETECTOR not in ("", architecture):
            raise DaodError(
                f"MODEL.DETECTOR is {cfg.MODEL.DETECTOR}, but MODEL.META_ARCHITECTURE is no method that "
                f"could hold it: {architecture} is a detector itself"
            )
        return architecture
    name = cfg.MODEL.DETECTOR or method.usual_detector
    detectors = sorted(name for name, _ in META_ARCH_REGISTRY if not _is_a(name, Method))
    if name not in detectors:
        raise DaodError(
            f"MODEL.DETECTOR is {name!r}, but the registered detectors are {', '.join(detectors)}"
        )
    needed = method.needed_detector
    if needed and not _is_a(name, needed):
        raise DaodError(
            f"{architecture} cannot train {name}: MODEL.DETECTOR must be {needed.__name__} or derive from it"
        )
    return name


def detector_config(cfg: CfgNode) -> CfgNode:
    """The config of the detector that a method holds. A detector's own config comes back as a copy."""
    plain = cfg.clone()
    plain.defrost()
    plain.MODEL.META_ARCHITECTURE = _detector_name(cfg)
    plain.MODEL.DETECTOR = ""
    return plain


def new_detector(cfg: CfgNode) -> Detector:
    plain = detector_config(cfg)
    model = META_ARCH_REGISTRY.get(plain.MODEL.META_ARCHITECTURE)(plain)
    return model if isinstance(model, Detector) else StockDetector(model, cfg.INPUT.FORMAT)
