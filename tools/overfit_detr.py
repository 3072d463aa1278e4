"""Check that Deformable DETR can learn the first 8 images of a dataset by heart."""

import argparse
import tempfile
from pathlib import Path

from detectron2.data import DatasetCatalog, MetadataCatalog

from daod import load_config
from daod.config import as_overrides
from daod.data import open_dataset
from daod.data.readers.registered import to_records
from daod.engine import train
from daod.engine.output import open_run
from daod.errors import reported

CONFIG = Path(__file__).parent.parent / "configs" / "quick" / "mrt.yaml"
SETTINGS = {
    "MODEL.META_ARCHITECTURE": "DeformableDETR",
    "DATASETS.TRAIN": "eight_images",
    "DATASETS.TEST": "eight_images",
    "INPUT.RANDOM_FLIP": "none",
    "INPUT.SOURCE_AUG.JITTER_PROB": 0,
    "INPUT.SOURCE_AUG.GREY_PROB": 0,
    "INPUT.SOURCE_AUG.BLUR_PROB": 0,
    "SOLVER.BASE_LR": 0.0008,
    "SOLVER.LR_SCHEDULER_NAME": "WarmupCosineLR",
    "SOLVER.WARMUP_ITERS": 50,
    "SOLVER.MAX_ITER": 2000,
    "TEACHER.BURN_IN": 1,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("opts", nargs=argparse.REMAINDER, help="KEY VALUE overrides")
    args = parser.parse_args()
    dataset = open_dataset(args.dataset)
    DatasetCatalog.register("eight_images", lambda: to_records(dataset)[:8])
    MetadataCatalog.get("eight_images").thing_classes = dataset.classes
    with tempfile.TemporaryDirectory() as folder:
        cfg = load_config(CONFIG, as_overrides(SETTINGS | {"OUTPUT_DIR": folder}) + args.opts)
        with open_run(cfg):
            train(cfg)


if __name__ == "__main__":
    with reported():
        main()
