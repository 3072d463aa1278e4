import contextlib
import ctypes
import gc
import logging
import subprocess
from types import SimpleNamespace

import huggingface_hub.constants
import pytest
import torch
from detectron2.utils.logger import setup_logger
from helpers import ROOT, needs_gpu, save_reference_dinov2, tiny_config, tiny_dense, tiny_mrt, write_coco
from hypothesis import HealthCheck, settings
from torch.utils.cpp_extension import include_paths

from daod.engine import train
from daod.layers import deform_attn, native

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=25,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")
torch.set_num_threads(1)  # the tensors are tiny
gc.freeze()  # or each collection would walk through all of PyTorch
gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    yield
    # A command run in this process leaves handlers that would hide later logs from caplog.
    setup_logger.cache_clear()
    for name in ("daod", "detectron2", "fvcore"):
        logging.getLogger(name).handlers.clear()
        logging.getLogger(name).propagate = True


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keeps the tests out of the user's cache, but not out of the Hugging Face Hub's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HOME", huggingface_hub.constants.HF_HOME)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def tiny_dinov2(tmp_path_factory):
    """A folder with a random DINOv2, laid out as on the Hub."""
    folder = tmp_path_factory.mktemp("dinov2")
    save_reference_dinov2(folder)
    return str(folder)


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


@pytest.fixture(scope="session")
def emulated_library(tmp_path_factory):
    library, folder = tmp_path_factory.mktemp("cuda") / "emulated.so", ROOT / "tests/cuda_emulation"
    includes = [f"-I{path}" for path in (folder, ROOT / "csrc", *include_paths())]
    options = ["-std=c++20", "-O1", "-shared", "-fPIC", "-fno-strict-aliasing"]
    # A misaligned vector access, fatal on a GPU, is fatal here too.
    options += ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
    subprocess.run(["c++", *options, *includes, folder / "library.cpp", "-o", library], check=True)
    return ctypes.CDLL(library)


@pytest.fixture
def emulated(emulated_library, monkeypatch):
    """Sends CPU tensors down the GPU's path, into the emulated CUDA source."""
    run = deform_attn._run
    monkeypatch.setattr(deform_attn, "_run", lambda on_gpu, *inputs: run(True, *inputs))
    monkeypatch.setattr(native, "takes_cuda_kernel", lambda tensor: tensor.dtype in native.CUDA_TYPES)
    monkeypatch.setattr(native, "_library", lambda device: emulated_library)
    monkeypatch.setattr(torch.cuda, "device", lambda device: contextlib.nullcontext())
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=0))


@pytest.fixture(params=["cpu", "emulated", pytest.param("cuda", marks=needs_gpu)])
def kernel_device(request):
    """A device for each implementation of an operator."""
    if request.param == "emulated":
        request.getfixturevalue("emulated")
    return "cuda" if request.param == "cuda" else "cpu"


@pytest.fixture(
    scope="session",
    params=[tiny_config, tiny_mrt, tiny_dense],
    ids=["Faster R-CNN", "Deformable DETR", "dense"],
)
def model_file(request, datasets, tmp_path_factory):
    """From a tiny run that was tested on `datasets`."""
    output = tmp_path_factory.mktemp("trained")
    settings = {"OUTPUT_DIR": str(output), "TEST.MODELS": "teacher", "SOLVER.BASE_LR": 0.003}
    if request.param is tiny_dense:  # whose scores start nearly tied
        settings |= {"SOLVER.MAX_ITER": 100, "SOLVER.BASE_LR": 0.02, "TEACHER.BURN_IN": 1.0}
    train(request.param(datasets | settings))
    return output / "model_final.pth"
