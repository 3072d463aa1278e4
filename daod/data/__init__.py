"""From files on disk to augmented batches."""

from .augment import Photometric
from .catalog import open_dataset
from .dataset import Dataset
from .domains import Domains, load_domains, load_test_sets
from .loader import BadImages, StepBatches, build_test_loader
from .streams import Stream

__all__ = [
    "BadImages",
    "Dataset",
    "Domains",
    "Photometric",
    "StepBatches",
    "Stream",
    "build_test_loader",
    "load_domains",
    "load_test_sets",
    "open_dataset",
]
