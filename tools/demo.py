"""Train a detector on clear scenes, once without and once with adaptation to unlabelled foggy ones."""

import argparse
import json
import time
from pathlib import Path

import numpy as np
from demo_scenes import CLASSES, write_split
from detectron2.engine import HookBase
from tqdm import tqdm

from daod import load_config
from daod.config import as_overrides
from daod.data import open_dataset
from daod.data.images import read_image
from daod.engine.run import build_trainer
from daod.errors import reported
from daod.evaluation import draw_boxes, save_picture, tile
from daod.report.page import write_report

CONFIG = Path(__file__).parent.parent / "configs" / "demo.yaml"
RUNS = {"source-only": "PaddedRCNN", "adapted": "SOCCER"}


class ProgressBar(HookBase):
    def __init__(self, name: str, steps: int) -> None:
        self.bar = tqdm(desc=f"Training {name}", total=steps, unit="step", mininterval=2)

    def after_step(self) -> None:
        self.bar.update()

    def after_train(self) -> None:
        self.bar.close()


def draw_detections(test_set: str, output: Path, count: int = 6) -> Path:
    """The first test images, with each run's confident detections in a row."""
    dataset, panels = open_dataset(test_set), []
    for run in RUNS:
        (file,) = (output / run / "inference").glob("*_teacher_detections.json")
        confident = [found for found in json.loads(file.read_text()) if found["score"] > 0.5]
        for image_id, image in zip(dataset.image_ids[:count], dataset.files, strict=False):
            own = [found for found in confident if found["image_id"] == image_id]
            boxes = np.array([found["bbox"] for found in own]).reshape(-1, 2, 2).cumsum(1).reshape(-1, 4)
            classes = [found["category_id"] - 1 for found in own]
            panels.append(draw_boxes(read_image(image), boxes, classes, CLASSES, run, width=192))
    save_picture(tile(panels, count), output / "detections.png")
    return output / "detections.png"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="for the drawings and the training")
    parser.add_argument("--output", type=Path, default=Path("output", time.strftime("demo_%Y%m%d_%H%M%S")))
    parser.add_argument("opts", nargs=argparse.REMAINDER, help="KEY VALUE overrides of configs/demo.yaml")
    args = parser.parse_args()

    rng, data = np.random.default_rng(args.seed), args.output / "data"
    datasets = {
        "DATASETS.TRAIN": write_split(data / "clear", 600, rng, fog=False, labelled=True),
        "DATASETS.TARGET": write_split(data / "fog", 600, rng, fog=True, labelled=False),
        "DATASETS.TEST": write_split(data / "fog_test", 300, rng, fog=True, labelled=True),
    }
    lines = []
    for run, architecture in RUNS.items():
        settings = {
            "MODEL.META_ARCHITECTURE": architecture,
            "OUTPUT_DIR": str(args.output / run),
            "SEED": args.seed,
        }
        trainer = build_trainer(load_config(CONFIG, as_overrides(datasets | settings) + args.opts))
        trainer.register_hooks([ProgressBar(run, trainer.max_iter)])
        trainer.train()
        (score,) = trainer.scores["teacher"].values()
        lines.append(f"  {run:12} {score.metrics['AP50']:5.1f}")

    print(f"\nTarget AP50 after {trainer.max_iter} steps each (seed {args.seed}):", *lines, sep="\n")
    write_report([args.output / run for run in RUNS], args.output / "report.html")
    print(f"Report: {args.output / 'report.html'}")
    print(f"Detections: {draw_detections(datasets['DATASETS.TEST'], args.output)}")


if __name__ == "__main__":
    with reported():
        main()
