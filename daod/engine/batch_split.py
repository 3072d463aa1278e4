"""Batch sizes that the ranks can share."""

import logging

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..config import apply_overrides, lookup
from ..data import Domains
from ..data.benchmarks import BENCHMARKS
from ..structures import round_up

logger = logging.getLogger(__name__)

BATCH_KEYS = ("SOLVER.IMS_PER_BATCH", "SOLVER.TARGET_IMS_PER_BATCH")


def with_divisible_batches(cfg: CfgNode, domains: Domains) -> CfgNode:
    """A copy of a new run's config, with its batches rounded up to equal shares for the ranks.

    Given keys stay, and so does the protocol of a benchmark.
    """
    cfg = cfg.clone()
    ranks = comm.get_world_size()
    if ranks == 1 or any(dataset.name in BENCHMARKS for dataset in domains.labelled):
        return cfg
    for key in BATCH_KEYS:
        divisible = round_up(lookup(cfg, key), ranks * cfg.SOLVER.ACCUMULATION_STEPS)
        if key not in cfg.GIVEN_KEYS and divisible != lookup(cfg, key):
            logger.warning("Raising %s from %d to %d, for %d ranks", key, lookup(cfg, key), divisible, ranks)
            apply_overrides(cfg, [key, divisible])
    return cfg
