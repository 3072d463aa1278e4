"""The operator on the CPU, on a GPU if there is one, and the CUDA source under emulation."""

import shutil
import subprocess

import pytest
import torch
from helpers import ROOT, assert_identical, needs_gpu
from hypothesis import given
from hypothesis import strategies as st

from daod.layers import deform_attn, ms_deform_attn, native
from daod.layers.deform_attn import grid_sample_attn

DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]
SHAPES = [(5, 7), (3, 2)]
TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}


def problem(
    batch=2, heads=2, channels=8, queries=5, points=3, shapes=SHAPES, dtype=torch.float32, device="cpu"
):
    exact, samples = torch.promote_types(dtype, torch.float32), (batch, queries, heads, len(shapes), points)
    value = torch.randn(batch, sum(h * w for h, w in shapes), heads, channels).to(device, dtype)
    # Odd multiples of 1/4096 are never on a cell's centre, where the gradient jumps.
    locations = ((2 * torch.randint(-400, 2448, (*samples, 2)) + 1) / 4096).to(device, exact)
    weights = torch.rand(samples).to(device, exact)
    return value.requires_grad_(), shapes, locations.requires_grad_(), weights.requires_grad_()


def with_gradients(function, value, shapes, locations, weights):
    output = function(value, shapes, locations, weights)
    grad = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).bfloat16().to(output)
    return output, *torch.autograd.grad(output, (value, locations, weights), grad)


def assert_matches_reference(function, value, shapes, locations, weights):
    actual = with_gradients(function, value, shapes, locations, weights)
    exact = [tensor.detach().cpu().double().requires_grad_() for tensor in (value, locations, weights)]
    assert actual[0].dtype == actual[1].dtype == value.dtype
    for ours, reference in zip(
        actual, with_gradients(grid_sample_attn, exact[0], shapes, *exact[1:]), strict=True
    ):
        tolerance = TOLERANCE[ours.dtype] * (1 + reference.abs().max().item())
        torch.testing.assert_close(ours.cpu().double(), reference, atol=tolerance, rtol=0)


@pytest.mark.parametrize("function", [ms_deform_attn, grid_sample_attn])
def test_by_hand(function):
    value = torch.tensor([1.0, 2, 3, 4, 10]).view(1, 5, 1, 1)
    # A cell's centre, the middle of four cells; then a corner of the map, and halfway off its edge.
    locations = torch.tensor([[[0.75, 0.25], [0.5, 0.5]], [[0, 0], [1, 0.5]]]).view(1, 1, 1, 2, 2, 2)
    weights = torch.tensor([1.0, 2, 4, 8]).view(1, 1, 1, 2, 2)
    assert function(value, [(2, 2), (1, 1)], locations, weights).item() == 2 + 2 * 2.5 + 4 * 2.5 + 8 * 5


@pytest.mark.parametrize("device", DEVICES)
@given(
    batch=st.sampled_from([1, 3, 65]),
    heads=st.integers(1, 3),
    channels=st.sampled_from([1, 3, 4, 24, 32, 70]),
    queries=st.sampled_from([1, 9, 70]),
    points=st.integers(1, 5),
    shapes=st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=1, max_size=5),
    dtype=st.sampled_from(list(TOLERANCE)),
)
def test_any_shape_and_type_matches_grid_sample(device, **sizes):
    assert native.has_kernels(device)
    torch.manual_seed(0)
    assert_matches_reference(ms_deform_attn, *problem(device=device, **sizes))


def assert_ignores_bad_locations(function, device="cpu"):
    value, shapes, locations, weights = problem(points=6, device=device)
    with torch.no_grad():
        locations[..., :5, 0] = torch.tensor([torch.nan, torch.inf, -torch.inf, 1e30, -40])
    output, grad_value, *others = with_gradients(function, value, shapes, locations, weights)
    last_point = (tensor[:, :, :, :, 5:].detach().requires_grad_() for tensor in (locations, weights))
    torch.testing.assert_close((output, grad_value), with_gradients(function, value, shapes, *last_point)[:2])
    assert not any(gradient[:, :, :, :, :5].any() for gradient in others)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("function", [ms_deform_attn, grid_sample_attn])
def test_nan_and_far_locations_contribute_nothing(function, device):
    assert_ignores_bad_locations(function, device)


@pytest.mark.parametrize("empty", ["batch", "queries", "points", "channels"])
def test_empty_input(empty):
    results = with_gradients(ms_deform_attn, *problem(**{empty: 0}))
    assert not any(result.any() for result in results)


def test_strided_input_and_any_number_of_threads():
    value, shapes, locations, weights = problem(queries=600)
    expected = with_gradients(ms_deform_attn, value, shapes, locations, weights)
    strided = [
        tensor.transpose(0, -1).contiguous().transpose(0, -1) for tensor in (value, locations, weights)
    ]
    torch.set_num_threads(2)
    try:
        assert_identical(with_gradients(ms_deform_attn, strided[0], shapes, *strided[1:]), expected)
    finally:
        torch.set_num_threads(1)


def test_inconsistent_sizes_are_refused():
    value, shapes, locations, weights = problem()
    for arguments in (
        (value[:, 1:], shapes, locations),
        (value, shapes, locations[:, 1:]),
        (value[:1], shapes, locations),
    ):
        with pytest.raises(ValueError, match="needs value"):
            ms_deform_attn(*arguments, weights)


def test_gradcheck():
    assert torch.autograd.gradcheck(ms_deform_attn, problem(1, channels=4, queries=2, dtype=torch.float64))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "queries"), [(torch.float32, 3), (torch.bfloat16, 40)])
def test_opcheck(device, dtype, queries):
    value, _, locations, weights = problem(queries=queries, dtype=dtype, device=device)
    report = torch.library.opcheck(
        torch.ops.daod.ms_deform_attn.default, (value, [5, 7, 3, 2], locations, weights)
    )
    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.parametrize("device", DEVICES)
def test_compiles_to_one_graph(device):
    compiled = torch.compile(ms_deform_attn, fullgraph=True)
    assert_matches_reference(compiled, *problem(device=device))
    (graph,) = torch._dynamo.explain(ms_deform_attn)(*problem(device=device)).graphs
    assert "daod.ms_deform_attn" in graph.code and "grid_sample" not in graph.code


@pytest.mark.parametrize("device", DEVICES)
def test_autocast_leaves_locations_in_fp32(device):
    with torch.autocast(device, torch.bfloat16):
        assert_matches_reference(
            ms_deform_attn, *problem(shapes=[(3, 301)], dtype=torch.bfloat16, device=device)
        )


def test_export_and_missing_kernels_use_grid_sample(monkeypatch):
    class Attention(torch.nn.Module):
        def forward(self, value, locations, weights):
            return ms_deform_attn(value, SHAPES, locations, weights)

    value, _, locations, weights = problem()
    graph = str(torch.export.export(Attention(), (value, locations, weights)).graph)
    assert "grid_sampler" in graph and "daod" not in graph
    assert "kernel" in deform_attn.implementation("cpu")
    monkeypatch.setattr(native, "_library", lambda device: None)
    assert "grid_sample" in deform_attn.implementation("cpu")
    assert_matches_reference(ms_deform_attn, *problem())


@needs_gpu
def test_cuda_graph():
    inputs = problem(device="cuda")
    value, shapes, locations, weights = inputs
    graphed = torch.cuda.make_graphed_callables(
        lambda v, at, w: ms_deform_attn(v, shapes, at, w), (value, locations, weights)
    )
    assert_matches_reference(lambda v, _, at, w: graphed(v, at, w), *problem(device="cuda"))


@pytest.mark.skipif(not shutil.which("nvcc"), reason="no nvcc")
def test_the_cuda_sources_compile(tmp_path):
    for source in ROOT.glob("csrc/*/cuda.cu"):
        output = tmp_path / f"{source.parent.name}.ptx"
        subprocess.run(["nvcc", "-std=c++17", "-arch=sm_90", "-ptx", source, "-o", output], check=True)
    assert ".add.v4.f32" in (tmp_path / "deform_attn.ptx").read_text()


@pytest.mark.parametrize(
    "sizes",
    [
        {"channels": 32, "points": 4, "queries": 70, "dtype": torch.bfloat16},
        {"channels": 32, "points": 5, "dtype": torch.float16},
        {"channels": 32, "points": 4},
        {"channels": 24, "batch": 1, "heads": 3, "dtype": torch.bfloat16},
        {"channels": 4, "batch": 65, "heads": 1, "points": 1, "shapes": [(1, 1)]},
        {"channels": 37, "batch": 1},
        {"channels": 12, "batch": 1, "dtype": torch.float16},
        {"channels": 136, "batch": 1, "heads": 1},
        # One query per cell, as in an encoder.
        {"channels": 8, "batch": 1, "heads": 1, "queries": 37 * 9 + 15, "shapes": [(37, 9), (3, 5)]},
        # Several runs of samples per level, and more cells than bins.
        {"channels": 8, "batch": 1, "heads": 1, "queries": 1400, "shapes": [(70, 91), (2, 3)]},
    ],
    ids=str,
)
def test_emulated_cuda_matches_grid_sample(emulated, sizes):
    assert_matches_reference(ms_deform_attn, *problem(**sizes))


def test_emulated_cuda_on_turing_with_unaligned_tensors_and_bad_locations(emulated, monkeypatch):
    monkeypatch.setenv("EMULATE_TURING", "1")
    value, shapes, locations, weights = problem(batch=1, heads=1, queries=1400)
    shifted = [torch.cat([t.new_zeros(1), t.flatten()])[1:].view_as(t) for t in (value, locations, weights)]
    assert_matches_reference(ms_deform_attn, shifted[0], shapes, *shifted[1:])
    assert_ignores_bad_locations(ms_deform_attn)


def test_a_failed_launch_raises(emulated, monkeypatch):
    monkeypatch.setenv("EMULATE_FAILURE", "1")
    with pytest.raises(RuntimeError, match="deform_attn failed: invalid configuration"):
        ms_deform_attn(*problem())
