"""A method's stages laid out over a run, and the data that each of them takes."""

from collections.abc import Callable, Generator, Sequence

from detectron2.config import CfgNode

from ..config import as_overrides
from ..data import BadImages, Dataset, Domains, StepBatches, Stream
from ..data.streams import SOURCE, TARGET
from ..data.views import ViewStream, view_count
from ..errors import DaodError
from ..methods import Stage
from ..structures import Batch

Schedule = list[tuple[Stage, range]]
_KEYS = {SOURCE: "DATASETS.TRAIN", TARGET: "DATASETS.TARGET"}


def lay_out(stages: Sequence[Stage], planned_steps: int, steps: int) -> Schedule:
    """If a resumed run is longer than was planned, its last stage goes on."""
    stages = [stage for stage in stages if stage.start < min(planned_steps, steps)]
    ends = [stage.start for stage in stages[1:]] + [steps]
    return [(stage, range(stage.start, end)) for stage, end in zip(stages, ends, strict=True)]


def stage_config(cfg: CfgNode, stage: Stage) -> CfgNode:
    cfg = cfg.clone()
    cfg.merge_from_list(as_overrides(dict(stage.input_overrides)))
    return cfg


def style_probability(cfg: CfgNode, stage: Stage) -> float:
    return stage_config(cfg, stage).INPUT.SOURCE_AUG.TARGET_STYLE_PROB if SOURCE in stage.streams else 0.0


def needed_streams(cfg: CfgNode, stage: Stage) -> tuple[str, ...]:
    """The stage's own streams, and the target if it only lends the source its style."""
    if style_probability(cfg, stage) and TARGET not in stage.streams:
        return (*stage.streams, TARGET)
    return stage.streams


def require_streams(cfg: CfgNode, schedule: Schedule, domains: Domains) -> None:
    """Each stream that a stage asks for must have data, and no further set may go unused."""
    method = cfg.MODEL.META_ARCHITECTURE
    asked = dict.fromkeys(name for stage, span in schedule if span for name in needed_streams(cfg, stage))
    for name in asked:
        if not domains.streams.get(name):
            lack = f"{_KEYS[name]} is empty" if name in _KEYS else f"DATASETS.STREAMS has no {name!r}"
            kind = "unlabelled" if name == TARGET else "labelled"
            raise DaodError(f"{lack}: {method} needs {kind} images")
    for name in domains.extra:
        if name not in asked:
            raise DaodError(f"DATASETS.STREAMS names {name!r}, but {method} uses only {', '.join(asked)}")


def _streams(cfg: CfgNode, stage: Stage, datasets: dict[str, list[Dataset]]) -> dict[str, Stream]:
    """Views take the target's style in the loader. Whole images take it on the device, from its batch."""
    if not cfg.INPUT.VIEWS.ENABLED:
        return {name: Stream(cfg, name, own) for name, own in datasets.items()}
    streams: dict[str, Stream] = {}
    for name in stage.streams:
        # New labels move the target's views anyway, so they may as well be fresh ones.
        first = stage.start * view_count(cfg, name) if stage.fixed_labels and name != SOURCE else 0
        streams[name] = ViewStream(cfg, name, datasets[name], datasets.get(TARGET, []), first)
    return streams


def batches_from(
    start: int,
    schedule: Schedule,
    cfg: CfgNode,
    datasets_of: Callable[[Stage, str], list[Dataset]],
    size_divisibility: int,
) -> Generator[dict[str, Batch], None, None]:
    """For each step from `start` on, its stage's batches by stream.

    Args:
        datasets_of: gives a stream's data. It is called when the stage's first batch is taken.
    """
    bad_images = BadImages(cfg.DATALOADER.MAX_BAD_IMAGES)
    for stage, span in schedule:
        steps = range(max(span.start, start), span.stop)
        if steps:
            own = stage_config(cfg, stage)
            streams = _streams(
                own, stage, {name: datasets_of(stage, name) for name in needed_streams(cfg, stage)}
            )
            yield from StepBatches(own, streams, size_divisibility).steps(steps, bad_images)
