"""What ctypes is told about the kernels agrees with their C declarations."""

import ctypes
import re

import pytest
import torch
from helpers import ROOT

from daod.layers import native, padded_nms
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
    with pytest.raises(ctypes.ArgumentError, match=r"expected a tensor of torch\.int64"):
        padded_nms(boxes, torch.ones(1, 1), groups, torch.ones(1, 1, dtype=torch.bool), 0.5, limit=1)


def test_missing_arguments_are_refused():
    with pytest.raises(TypeError, match="roi_align takes"):
        native.call_cpu("roi_align", bins=7)
