"""Networks and data so small that the whole check runs on a CPU. Its figures mean nothing."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from demo_scenes import write_split

SETTINGS: dict[str, Any] = {
    "DATALOADER.NUM_WORKERS": 0,
    "INPUT.MIN_SIZE_TEST": 64,
    "INPUT.MIN_SIZE_TRAIN": 64,
    "MODEL.DETR.DECODER_LAYERS": 1,
    "MODEL.DETR.ENCODER_LAYERS": 1,
    "MODEL.DETR.FEEDFORWARD": 32,
    "MODEL.DETR.NUM_QUERIES": 40,
    "MODEL.DETR.WIDTH": 64,
    "MODEL.FPN.OUT_CHANNELS": 16,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 8,
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 8,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 2,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 16,
    "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 16,
    "SOLVER.AMP.ENABLED": False,
    "SOLVER.IMS_PER_BATCH": 1,
    "SOLVER.TARGET_IMS_PER_BATCH": 1,
    "TEACHER.SCORE_IMAGES": 0,
    "TEST.REPORT": False,
    "VIS_PERIOD": 0,
}
SHORT_RUN = {"SOLVER.MAX_ITER": 2, "SOLVER.STEPS": (), "SOLVER.WARMUP_ITERS": 0}


def write_data(folder: Path) -> Path:
    """Drawings in the layout of bdd-mini, with its fog beside them."""
    rng = np.random.default_rng(0)
    for domain in ("day", "night", "fog"):
        for split in ("train", "val"):
            write_split(folder / f"{domain}_{split}", 3, rng, fog=domain != "day", labelled=True)
    return folder


def write_dinov2(path: Path, width: int = 64) -> Path:
    """A random DINOv2 of one block, as the Hub would have it."""
    shapes: dict[str, tuple[int, ...]] = {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.position_embeddings": (1, 1 + 37 * 37, width),
        "encoder.layer.0.layer_scale1.lambda1": (width,),
        "encoder.layer.0.layer_scale2.lambda1": (width,),
    }
    layers = {
        "embeddings.patch_embeddings.projection": (width, 3, 14, 14),
        "encoder.layer.0.norm1": (width,),
        "encoder.layer.0.norm2": (width,),
        "encoder.layer.0.mlp.fc1": (4 * width, width),
        "encoder.layer.0.mlp.fc2": (width, 4 * width),
    }
    for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
        layers[f"encoder.layer.0.attention.{name}"] = (width, width)
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    safetensors.torch.save_file({name: 0.1 * torch.randn(shape) for name, shape in shapes.items()}, path)
    return path
