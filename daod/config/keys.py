"""The config keys that daod adds to Detectron2's."""

from typing import Any

import torch
from detectron2.config import CfgNode, get_cfg
from detectron2.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY


def default_config() -> CfgNode:
    cfg = get_cfg()
    add_daod_config(cfg)
    return cfg


def add_daod_config(cfg: CfgNode) -> None:
    """The trainer's keys, and those of each registered part that has an `add_config`."""
    _add_trainer_config(cfg)
    for part in registered_parts():
        if hasattr(part, "add_config"):
            part.add_config(cfg)


def registered_parts() -> list[Any]:
    """The methods, detectors and backbones."""
    return [part for registry in (META_ARCH_REGISTRY, BACKBONE_REGISTRY) for _, part in registry]


def _add_trainer_config(cfg: CfgNode) -> None:
    """The comment above each key is its entry in docs/config.md."""
    has_gpu = torch.cuda.is_available()
    # "cuda" if there is a GPU.
    cfg.MODEL.DEVICE = "cuda" if has_gpu else "cpu"
    # The loader's processes. With a GPU it is -1: a machine's ranks share most of its cores.
    cfg.DATALOADER.NUM_WORKERS = -1 if has_gpu else cfg.DATALOADER.NUM_WORKERS
    # Unlike in Detectron2, images without boxes are trained on.
    cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS = False
    # Unlike in Detectron2, a batch may mix wide and tall images.
    cfg.DATALOADER.ASPECT_RATIO_GROUPING = False
    # Unlike in Detectron2, this is the norm of all gradients together, not of each tensor.
    cfg.SOLVER.CLIP_GRADIENTS.CLIP_TYPE = "norm"

    # Keys that neither the weights nor the data may change. `load_config` adds those of KEY VALUE pairs
    # and of the user's own files.
    cfg.GIVEN_KEYS = ()
    # What reports call this config's way of training. By default, MODEL.META_ARCHITECTURE.
    cfg.RECIPE = ""
    # The meta-architecture that the method in MODEL.META_ARCHITECTURE trains. By default, its usual one.
    cfg.MODEL.DETECTOR = ""

    # The unlabelled domain. Here and in DATASETS.TRAIN and TEST an entry is a registered name or a path.
    cfg.DATASETS.TARGET = ()
    # (stream name, entry) pairs: further labelled sets, for a method whose stages ask for those streams.
    # They take the target's batch size and augmentation.
    cfg.DATASETS.STREAMS = ()
    # (old, new) pairs of class names, for all labelled sets. Classes that end up with one name merge.
    cfg.DATASETS.RENAME = ()
    # The classes to train, by their new names. By default, all that have boxes in the source.
    cfg.DATASETS.CLASSES = ()

    # A training image that cannot be decoded is named and skipped. More than this many stop the run.
    cfg.DATALOADER.MAX_BAD_IMAGES = 10

    # The most disk space that all runs' cached views and features may take. 0 caches nothing.
    cfg.DATALOADER.CACHE_GIB = 16.0

    # Target images per step over all ranks; 0 means as many as SOLVER.IMS_PER_BATCH source images.
    cfg.SOLVER.TARGET_IMS_PER_BATCH = 0
    # Split each rank's batch into this many passes. The gradient stays the same and memory falls.
    cfg.SOLVER.ACCUMULATION_STEPS = 1
    # "SGD"; "AdamW", whose first beta is SOLVER.MOMENTUM; or "Muon", which is AdamW but for hidden weights.
    cfg.SOLVER.OPTIMIZER = "SGD"
    # (module name, factor) pairs: parameters inside a module of that name learn at that share of the rate.
    cfg.SOLVER.LR_FACTORS = ()
    # Stop after this many non-finite steps in a row. Each of them is skipped.
    cfg.SOLVER.MAX_SKIPPED_STEPS = 20

    # Fuse memory-bound parts of the step with torch.compile: "always", "never", or "auto", which does
    # so for GPU runs that are long enough to repay it.
    cfg.SOLVER.COMPILE = "auto"
    # On GPUs, replay training steps and test batches of a recurring shape as CUDA graphs.
    cfg.MODEL.CUDA_GRAPHS = True

    cfg.TEACHER = CfgNode()
    # After each step: teacher = EMA × teacher + (1 - EMA) × student.
    cfg.TEACHER.EMA = 0.9996
    # The share of SOLVER.MAX_ITER that trains on the source alone before the teacher is copied.
    cfg.TEACHER.BURN_IN = 0.0
    # How many target images the teacher labels for a stage that keeps its labels.
    cfg.TEACHER.LABELLED_IMAGES = 5000
    # A trained daod model that gives those labels, once for the whole run, in place of the run's own teacher.
    cfg.TEACHER.LABELLER = ""
    # The most images for the label-free score at each checkpoint, and for the final model's threshold.
    # 0 turns both off.
    cfg.TEACHER.SCORE_IMAGES = 200
    # If the last score is below the best by more than this share, the best teacher is saved as well.
    cfg.TEACHER.SCORE_TOLERANCE = 0.1

    # Which networks are scored on DATASETS.TEST.
    cfg.TEST.MODELS = ("teacher", "student")
    # Test images per pass and rank. Only images of one size share a pass.
    cfg.TEST.IMS_PER_BATCH = 4
    # Record scores, features and pictures before and after adaptation, and end with report.html.
    cfg.TEST.REPORT = True
    # Test in mixed precision on a GPU.
    cfg.TEST.AMP = True
    # Test in mixed precision on a CPU that has bf16.
    cfg.TEST.CPU_AMP = False

    # With INPUT.CROP.ENABLED, the share of images that is cropped.
    cfg.INPUT.CROP.PROB = 1.0
    # The short sides that an image may be resized to before it is cropped.
    cfg.INPUT.CROP.MIN_SIZES = ()

    views = cfg.INPUT.VIEWS = CfgNode()
    # Train on small squares around objects. Of the other INPUT keys they follow the test size and the flip.
    views.ENABLED = False
    # A view's side in pixels.
    views.SIZE = 336
    # The range of a view's scale, relative to the test size.
    views.SCALES = (0.7, 1.4)
    # The share of views that are shrunk further, until their object is small.
    views.SHRINK_PROB = 0.35
    # If set, the target's views take these scales, and are not shrunk further.
    views.TARGET_SCALES = ()
    # The share of views of a sparse image whose object is given a row of pasted neighbours.
    views.NEIGHBOUR_PROB = 0.8
    # How many views recur, so that they and a frozen backbone's features can be cached. 0: each is new.
    views.SOURCE_COUNT = 0
    # The same for the target. Each stage with fixed labels has that many of its own.
    views.TARGET_COUNT = 0

    # The student's photometric augmentation in each domain. The teacher sees none.
    for domain in ("SOURCE_AUG", "TARGET_AUG"):
        aug = cfg.INPUT[domain] = CfgNode()
        # The share of the student's images whose colours are jittered.
        aug.JITTER_PROB = 0.0
        # By how much: brightness, contrast, saturation and hue, as in torchvision.
        aug.JITTER = (0.4, 0.4, 0.4, 0.1)
        # The share that is turned grey.
        aug.GREY_PROB = 0.0
        # The share that is blurred.
        aug.BLUR_PROB = 0.0
        # The range of the blur's σ, in pixels.
        aug.BLUR_SIGMA = (0.1, 2.0)
    # The share of source images that first takes the colour, contrast and noise of a target image.
    cfg.INPUT.SOURCE_AUG.TARGET_STYLE_PROB = 0.0
