"""What ctypes is told about the kernels agrees with their C declarations."""

import ctypes
import functools
import re
from types import SimpleNamespace

import pytest
import torch
from helpers import ROOT

from daod.layers import native, padded_nms
from daod.layers.deform_attn import implementation
from daod.layers.native import takes_cuda_kernel
from daod.layers.replay import can_record
from daod.layers.signatures import RESULT_TYPES, SIGNATURES, Pointer

C_TYPES = {
    "void": None,
    "char*": ctypes.c_char_p,
    "int64_t": ctypes.c_int64,
    "double": ctypes.c_double,
    "cudaStream_t": ctypes.c_void_p,
    "void*": Pointer(None),
    "bool*": Pointer(torch.bool),
    "int*": Pointer(torch.int32),
    "int64_t*": Pointer(torch.int64),
    "float*": Pointer(torch.float32),
    "float2*": Pointer(torch.float32),
    "float4*": Pointer(torch.float32),
}


def c_declarations(pattern):
    """The result type and the (name, type) of the parameters, for each function that these files export."""
    cuda_header = (ROOT / "csrc/common/cuda.cuh").read_text()
    cuda_result = re.search(r"#define DAOD_CUDA_ENTRY .* (\S+)", cuda_header)[1]
    declarations = {}
    for file in ROOT.glob(pattern):
        source = file.read_text().replace("DAOD_CUDA_ENTRY", f"DAOD_EXPORT {cuda_result}")
        for result, name, parameters in re.findall(r"DAOD_EXPORT\s+(\S+)\s+(\w+)\(([^)]*)\)", source):
            words = [parameter.split() for parameter in parameters.split(",")]
            declarations[name] = C_TYPES[result], [(word, C_TYPES[kind]) for *_, kind, word in words]
    return declarations


@pytest.mark.parametrize(("device_type", "pattern"), [("cpu", "csrc/*/*.cpp"), ("cuda", "csrc/*/*.cu")])
def test_signatures_match_the_c_sources(device_type, pattern):
    declared = {
        name: (RESULT_TYPES[device_type], list(parameters.items()))
        for name, parameters in SIGNATURES[device_type].items()
    }
    assert declared == c_declarations(pattern)


def test_a_tensor_of_another_type_does_not_reach_a_kernel(emulated):
    boxes = torch.tensor([[[0.0, 0.0, 1.0, 1.0]]])
    groups = torch.zeros(1, 1, dtype=torch.int32)
    with pytest.raises(TypeError, match=r"expected a tensor of torch\.int64"):
        padded_nms(boxes, torch.ones(1, 1), groups, torch.ones(1, 1, dtype=torch.bool), 0.5, limit=1)


def test_missing_arguments_are_refused():
    with pytest.raises(TypeError, match="roi_align takes"):
        native.call_cpu("roi_align", bins=7)


@pytest.fixture
def gpu(emulated, monkeypatch):
    """The emulated library as the kernels of a GPU that has not been probed."""
    monkeypatch.setattr(native, "_probe_gpu", functools.cache(native._probe_gpu.__wrapped__))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "Tesla V100")
    return torch.device("cuda:1")


def test_kernels_that_launch_are_used(gpu, caplog):
    assert native.has_kernels(gpu) and can_record(gpu) and not caplog.text


def test_kernels_for_another_gpu_give_way_to_the_portable_operators(gpu, monkeypatch, caplog):
    monkeypatch.setenv("EMULATE_FAILURE", "1")
    assert not takes_cuda_kernel(SimpleNamespace(is_cuda=True, dtype=torch.float32, device=gpu))
    assert not can_record(gpu) and "grid_sample" in implementation(gpu)
    (warning,) = caplog.messages
    assert "cannot run on Tesla V100" in warning and "portable" in warning


@pytest.mark.parametrize(
    ("load", "reason"),
    [(lambda _: None, "no CUDA kernels were built"), (lambda _: ctypes.CDLL(__file__), "cannot run")],
)
def test_missing_and_damaged_kernels_are_reported(gpu, monkeypatch, caplog, load, reason):
    monkeypatch.setattr(native, "_library", load)
    assert not native.has_kernels(gpu) and reason in caplog.text
