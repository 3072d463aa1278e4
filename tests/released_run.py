"""Run by test_saved_format.py on a released commit's code: released_run.py OUTPUT DATASETS_AS_JSON.

It trains each kind of model, and records what that release itself makes of the files.
"""

import json
import shutil
import sys
from pathlib import Path

import torch
from helpers import finished, tiny_aldi, tiny_config, tiny_mrt

import daod

RETINANET = {"MODEL.META_ARCHITECTURE": "RetinaNet", "MODEL.RETINANET.IN_FEATURES": ["p2", "p3"]}
RUNS = {
    "SOCCER": (tiny_config, {"TEACHER.BURN_IN": 0.25}),
    "MRT": (tiny_mrt, {}),
    "ALDI": (tiny_aldi, {"TEACHER.BURN_IN": 0.25}),
    "RetinaNet": (tiny_config, RETINANET),
}

if __name__ == "__main__":
    datasets = json.loads(sys.argv[2])
    image = Path(datasets["DATASETS.TARGET"][0], "0.png")
    for name, (base, settings) in RUNS.items():
        whole, stopped = (Path(sys.argv[1], name, kind) for kind in ("whole", "stopped"))
        common = {"OUTPUT_DIR": str(whole), "SOLVER.MAX_ITER": 8, "SOLVER.CHECKPOINT_PERIOD": 5}
        cfg = base(datasets | common | settings | {"TEACHER.SCORE_IMAGES": 2})
        finished(cfg)
        for file in ("model_final.pth", "checkpoint_0000008.pth"):
            (whole / file).unlink()
        shutil.copytree(whole, stopped)
        trainer = finished(cfg, resume=True)
        found = {
            file: vars(daod.Predictor(whole / file, threshold=0.0)(image))
            for file in ("model_final.pth", "checkpoint_0000005.pth")
        }
        losses = [loss for loss, _ in trainer.storage.history("total_loss").values()]
        torch.save(
            {"found": found, "losses": losses, "student": trainer.student.state_dict()}, whole / "facts"
        )
