"""A method's stages laid out over a run, and the data that each of them takes."""

from collections.abc import Generator, Sequence

from detectron2.config import CfgNode

from ..config import as_overrides
from ..data import BadImages, Domains, PairedBatches
from ..methods import Stage
from ..structures import Batch

Schedule = list[tuple[Stage, range]]


def lay_out(stages: Sequence[Stage], planned_steps: int, steps: int) -> Schedule:
    """If a resumed run is longer than was planned, its last stage goes on."""
    stages = [stage for stage in stages if stage.start < min(planned_steps, steps)]
    ends = [stage.start for stage in stages[1:]] + [steps]
    return [(stage, range(stage.start, end)) for stage, end in zip(stages, ends, strict=True)]


def stage_config(cfg: CfgNode, stage: Stage) -> CfgNode:
    cfg = cfg.clone()
    cfg.merge_from_list(as_overrides(dict(stage.input_overrides)))
    return cfg


def needs_target(cfg: CfgNode, stage: Stage) -> bool:
    return stage.loads_target or cfg.INPUT.SOURCE_AUG.TARGET_STYLE_PROB > 0


def batches_from(
    start: int, schedule: Schedule, cfg: CfgNode, domains: Domains, size_divisibility: int
) -> Generator[list[Batch], None, None]:
    """Each step's source batch, and its target batch if its stage needs one."""
    bad_images = BadImages(cfg.DATALOADER.MAX_BAD_IMAGES)
    for stage, span in schedule:
        if steps := range(max(span.start, start), span.stop):
            own, target = stage_config(cfg, stage), domains.target if needs_target(cfg, stage) else []
            yield from PairedBatches(own, domains.source, target, size_divisibility).steps(
                steps, own, bad_images
            )
