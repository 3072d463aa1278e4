"""Inference through the real predictor, from uint8 images in memory to boxes on the CPU; and evaluation."""

import argparse
import importlib.util
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode

from daod.data import load_test_sets
from daod.engine.testing import score_detectors
from daod.methods import build_detector
from daod.modeling import BatchPredictor, Detector

from . import peers
from .timing import median_ms, now_ms
from .workloads import CITYSCAPES, CLASSES, as_if_trained, shipped_config, write_dataset

HEADERS = ["detector", "work", "implementation", "ms"]
_IMAGE_SIZES = {"faster_rcnn": (800, 1600), "deformable_detr": (666, 1332)}
_BATCH_SIZES = {"faster_rcnn": (1, 4), "deformable_detr": (1, 8)}
_TEST_IMAGES = 500


def _detectors(args: argparse.Namespace, settings: dict[str, Any]) -> Iterator[tuple[str, CfgNode, Detector]]:
    """Each detector's name, config and model."""
    for name in _IMAGE_SIZES:
        cfg = shipped_config(f"base/{name}", args.device, settings | args.overrides)
        torch.manual_seed(0)
        detector = build_detector(cfg)
        as_if_trained(detector)
        yield name, cfg, detector


@torch.no_grad()
def run(args: argparse.Namespace) -> Iterator[list[Any]]:
    """A row of `HEADERS` for each detector, batch size and implementation."""
    device = args.device
    on_gpu = device.type == "cuda"
    timed = partial(median_ms, device=device, repeats=args.repeats, warm_up=5 if on_gpu else 1)
    for name, cfg, detector in _detectors(args, {}):
        predictor = BatchPredictor(cfg, detector)
        for batch in _BATCH_SIZES[name]:
            images = torch.randint(256, (batch, *_IMAGE_SIZES[name], 3), dtype=torch.uint8, pin_memory=on_gpu)
            inputs = [{"image": image.permute(2, 0, 1)} for image in images]
            work = f"batch {batch}"
            yield [name, work, "daod", timed(partial(predictor, inputs))]
            if args.peers and name == "faster_rcnn":
                peer = peers.stock_rcnn(cfg).eval()
                yield [name, work, "Detectron2", timed(partial(peer, inputs))]
            elif args.peers and importlib.util.find_spec("transformers"):
                peer = peers.transformers_detr(device).eval()
                pixels = images.to(device).permute(0, 3, 1, 2).contiguous() / 255
                yield [name, work, "transformers", timed(partial(peer, pixels))]


def run_evaluation(args: argparse.Namespace) -> Iterator[list[Any]]:
    """From the label file to the scores, with no warm-up. Each image has 100 detections."""
    with tempfile.TemporaryDirectory() as folder:
        dataset = write_dataset(Path(folder, "data"), [CITYSCAPES], 18, _TEST_IMAGES)
        for name, cfg, detector in _detectors(args, {"DATASETS.TEST": dataset, "OUTPUT_DIR": folder}):
            started = now_ms(args.device)
            test_sets = load_test_sets(cfg, [f"class {number}" for number in range(CLASSES)])
            score_detectors(cfg, {"teacher": detector}, test_sets, "untrained")
            yield [name, f"{_TEST_IMAGES} PNGs", "daod", now_ms(args.device) - started]
