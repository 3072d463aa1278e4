"""From files on disk to augmented batches."""

from .augment import Photometric
from .catalog import open_dataset
from .dataset import Dataset
from .domains import Domains, load_domains, load_test_sets
from .loader import BadImages, PairedBatches, build_test_loader

__all__ = [
    "BadImages",
    "Dataset",
    "Domains",
    "PairedBatches",
    "Photometric",
    "build_test_loader",
    "load_domains",
    "load_test_sets",
    "open_dataset",
]
