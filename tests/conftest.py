import logging

import pytest
import torch
from detectron2.utils.logger import setup_logger
from helpers import tiny_config, write_coco
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # the tensors are tiny


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    yield
    # A command run in this process leaves handlers that would hide later logs from caplog.
    setup_logger.cache_clear()
    for name in ("daod", "detectron2", "fvcore"):
        logging.getLogger(name).handlers.clear()
        logging.getLogger(name).propagate = True


@pytest.fixture(scope="session")
def datasets(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_coco(root / "target", seed=1)
    return {
        "DATASETS.TRAIN": (str(write_coco(root / "source")),),
        "DATASETS.TARGET": (str(root / "target"),),
        "DATASETS.TEST": (str(write_coco(root / "val", seed=2, sizes=((48, 64), (70, 50)))),),
    }


@pytest.fixture
def run_config(datasets, tmp_path):
    """Makes the config of a tiny run, in a new output folder unless one is named."""

    def make(overrides=None, folder=None, base=tiny_config):
        output = tmp_path / (folder or f"run{len(list(tmp_path.iterdir()))}")
        output.mkdir(exist_ok=True)
        return base(datasets | {"OUTPUT_DIR": str(output)} | (overrides or {}))

    return make
