"""Tiny datasets, configs and batches."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.engine.hooks import CallbackHook
from detectron2.modeling import BACKBONE_REGISTRY, FPN, build_resnet_backbone
from PIL import Image, ImageDraw

from daod import load_config
from daod.config import as_overrides
from daod.engine.run import build_trainer
from daod.methods import StepInputs
from daod.structures import Batch, Labels

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
CATEGORIES = {1: "red", 3: "green", 90: "blue"}

# An untrained teacher's scores are near 1/4, so this threshold gives pseudo labels from step 0.
TINY = {
    "INPUT.MIN_SIZE_TRAIN": (48,),
    "INPUT.MIN_SIZE_TEST": 48,
    "MODEL.DEVICE": "cpu",
    "MODEL.RESNETS.NORM": "GN",
    "MODEL.ROI_HEADS.NUM_CLASSES": 3,
    "SOLVER.AMP.ENABLED": False,
    "SOLVER.IMS_PER_BATCH": 2,
    "SOLVER.MAX_ITER": 4,
    "SOLVER.WARMUP_ITERS": 0,
    "SOLVER.BASE_LR": 0.002,
    "TEACHER.BURN_IN": 0.0,
    "TEACHER.SCORE_IMAGES": 0,
    "ALDI.PSEUDO_THRESHOLD": 0.1,
    "SOCCER.PSEUDO_THRESHOLD": 0.1,
    "SOCCER.INTER_IOU": 0.3,
    "TEST.DETECTIONS_PER_IMAGE": 6,
    "TEST.REPORT": False,
    "VIS_PERIOD": 0,
}


# Makes `daod adapt` tiny, with no download.
OFFLINE = ["MODEL.WEIGHTS", "", "MODEL.RESNETS.NORM", "GN", "MODEL.DEVICE", "cpu"]
OFFLINE += ["INPUT.MIN_SIZE_TEST", "48", "SOLVER.MAX_ITER", "4", "TEACHER.SCORE_IMAGES", "2"]

TWO_LEVELS = {
    "MODEL.BACKBONE.NAME": "build_two_level_fpn",
    "MODEL.RESNETS.OUT_FEATURES": ["res2", "res3"],
    "MODEL.ANCHOR_GENERATOR.SIZES": [[18], [30]],
    "MODEL.RPN.IN_FEATURES": ["p2", "p3"],
    "MODEL.ROI_HEADS.IN_FEATURES": ["p2", "p3"],
}


@BACKBONE_REGISTRY.register()
def build_two_level_fpn(cfg, input_shape):
    return FPN(build_resnet_backbone(cfg, input_shape), ["res2", "res3"], 32)


needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def needs_shared(folder):
    return pytest.mark.skipif(not (SHARED / folder).exists(), reason=f"../shared/{folder} is absent")


def tiny_config(overrides=None):
    return load_config(ROOT / "configs/demo.yaml", as_overrides(TINY | TWO_LEVELS | (overrides or {})))


def tiny_aldi(overrides=None):
    settings = {
        "MODEL.META_ARCHITECTURE": "ALDI",
        "ALDI.MASK.PATCH_SIZES": 8,
        "INPUT.SOURCE_AUG.TARGET_STYLE_PROB": 0.5,
    }
    return tiny_config(settings | (overrides or {}))


def write_coco(folder, count=6, seed=0, categories=CATEGORIES, sizes=((48, 64),)):
    """Rectangles in the colour that their class names. Returns the COCO file beside `folder`."""
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True)
    images, annotations = [], []
    for number in range(count):
        height, width = sizes[number % len(sizes)]
        image = Image.fromarray(rng.integers(90, 130, (height, width, 3), dtype=np.uint8))
        for half in range(2):
            category = list(categories)[(2 * number + half) % len(categories)]
            w, h = rng.integers(12, min(height, width) // 2, 2).tolist()
            x = half * (width // 2) + int(rng.integers(width // 2 - w))
            y = int(rng.integers(height - h))
            ImageDraw.Draw(image).rectangle((x, y, x + w - 1, y + h - 1), categories[category].lower())
            ids = {"id": len(annotations) + 1, "image_id": 10 + number, "category_id": category}
            annotations.append({**ids, "bbox": [x, y, w, h], "area": w * h, "iscrowd": 0})
        image.save(folder / f"{number}.png")
        images.append({"id": 10 + number, "file_name": f"{number}.png", "height": height, "width": width})
    names = [{"id": key, "name": name} for key, name in categories.items()]
    path = folder.with_suffix(".json")
    path.write_text(
        json.dumps({"info": {}, "images": images, "annotations": annotations, "categories": names})
    )
    return path


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def random_boxes(*shape, extent=30.0):
    corners = torch.rand(*shape, 2) * extent
    return torch.cat([corners, corners + 6 + torch.rand(*shape, 2) * 12], -1)


def random_batch(counts, seed=0, size=(48, 64)):
    """One noise image for each entry of `counts`, with that many boxes."""
    torch.manual_seed(seed)
    labels = Labels.pad([random_boxes(n) for n in counts], [torch.randint(3, (n,)) for n in counts])
    return Batch(
        torch.randint(256, (len(counts), 3, *size), dtype=torch.uint8),
        torch.tensor([size] * len(counts)),
        torch.randint(2**31, (len(counts),), dtype=torch.int32),
        labels,
        mean_boxes=torch.full((len(counts),), max(sum(counts), 1) / len(counts)),
    )


def step_inputs(step, stage, source, target=None, teacher=None):
    batches = {"source": source} if target is None else {"source": source, "target": target}
    return StepInputs(step, stage, batches, teacher)


def gradient(model, loss):
    """One flat vector, with zeros for unused parameters."""
    parameters = [p for p in model.parameters() if p.requires_grad]
    parts = torch.autograd.grad(loss, parameters, retain_graph=True, materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def snapshot(module):
    return {key: tensor.clone() for key, tensor in module.state_dict().items()}


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def logged(output_dir):
    return [json.loads(line) for line in Path(output_dir, "metrics.json").read_text().splitlines()]


TINY_DETR = {
    "MODEL.WEIGHTS": "",
    "MODEL.RESNETS.NORM": "GN",
    "MODEL.RESNETS.OUT_FEATURES": ["res2", "res3"],
    "MODEL.DETR.IN_FEATURES": ("res2", "res3"),
    "MODEL.DETR.NUM_CLASSES": 3,
    "MODEL.DETR.NUM_LEVELS": 3,
    "MODEL.DETR.WIDTH": 64,
    "MODEL.DETR.FEEDFORWARD": 32,
    "MODEL.DETR.ENCODER_LAYERS": 1,
    "MODEL.DETR.DECODER_LAYERS": 2,
    "MODEL.DETR.NUM_QUERIES": 12,
    "SOLVER.BASE_LR": 0.0004,
    "SOLVER.MAX_ITER": 8,  # one step per epoch
    "MRT.STAGES.EPOCHS": (2, 2, 4),
    "MRT.MAE.TEACHING_EPOCHS": 1,
    "MRT.RETRAIN.PERIOD": 2,
    "MRT.THRESHOLD.START": 0.005,
    "MRT.THRESHOLD.MIN": 0.0,
    "TEST.MODELS": ("teacher",),
}


def tiny_mrt(overrides=None):
    return load_config(ROOT / "configs/quick/mrt.yaml", as_overrides(TINY | TINY_DETR | (overrides or {})))


def tiny_dense(overrides=None):
    """The default recipe, on an untrained DINOv2 of two blocks."""
    settings = {
        "MODEL.WEIGHTS": "",
        "MODEL.DINO.WIDTH": 64,
        "MODEL.DINO.DEPTH": 2,
        "MODEL.DENSE.NUM_CLASSES": 3,
        "MODEL.DENSE.WIDTH": 16,
        "MODEL.DENSE.FINE_WIDTH": 16,
        "MODEL.DENSE.PIXEL_WIDTH": 8,
        "MODEL.DENSE.SCORE_THRESH_TEST": 0.0,
        "INPUT.VIEWS.SIZE": 56,
        "INPUT.VIEWS.SOURCE_COUNT": 6,
        "INPUT.VIEWS.TARGET_COUNT": 3,
        "SOLVER.TARGET_IMS_PER_BATCH": 2,
        "SELF_TRAINING.PSEUDO_THRESHOLD": 0.0,
        "SELF_TRAINING.SURE_SCORE": 0.01,
        "SELF_TRAINING.ROUNDS": 2,
        "TEACHER.BURN_IN": 0.5,
        "TEACHER.EMA": 0.5,
        "TEST.CPU_AMP": False,
    }
    return load_config(ROOT / "configs/quick/default.yaml", as_overrides(TINY | settings | (overrides or {})))


def save_reference_dinov2(folder, registers=0):
    """Transformers' own model, with every tensor random. Returns it."""
    transformers = pytest.importorskip("transformers")

    torch.manual_seed(0)
    shape = {
        "hidden_size": 128,
        "num_attention_heads": 2,
        "num_hidden_layers": 4,
        "image_size": 518,
        "patch_size": 14,
    }
    if registers:
        config = transformers.Dinov2WithRegistersConfig(**shape, num_register_tokens=registers)
    else:
        config = transformers.Dinov2Config(**shape)
    model = transformers.AutoModel.from_config(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model


every_method = pytest.mark.parametrize(
    "base", [tiny_config, tiny_mrt, tiny_aldi], ids=["SOCCER", "MRT", "ALDI"]
)


def finished(cfg, resume=False, **callbacks):
    """The trainer after its run, with callbacks such as `after_step`."""
    trainer = build_trainer(cfg, resume)
    trainer.register_hooks([CallbackHook(**callbacks)])
    trainer.train()
    return trainer


def gradients(trainer):
    return {name: p.grad for name, p in trainer.student.named_parameters() if p.grad is not None}


def last_checkpoint(cfg):
    return torch.load(max(Path(cfg.OUTPUT_DIR).glob("checkpoint_*")))
