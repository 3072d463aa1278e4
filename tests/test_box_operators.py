"""NMS, overlaps, assignment and ROIAlign: on the CPU, under CUDA emulation and on a GPU if there is one."""

import pytest
import torch
import torchvision
from helpers import assert_identical, needs_gpu, random_boxes
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from daod.layers import native, padded_nms, pyramid_roi_align
from daod.layers.assignment import assign
from daod.layers.overlap import best_overlaps

seeds = st.integers(0, 2**31 - 1)


def on(device, *tensors):
    return [tensor.to(device) for tensor in tensors]


def test_nms_by_hand(kernel_device):
    boxes = torch.tensor([[0, 0, 10, 10], [1, 0, 11, 10], [1, 0, 11, 10], [0, 0, 10, 10.0]]).expand(2, 4, 4)
    scores, groups = torch.tensor([[0.8, 0.7, 0.6, 0.9]] * 2), torch.tensor([[0, 0, 1, 0]] * 2)
    valid = torch.tensor([[True, True, True, False], [False] * 4])
    kept, used = padded_nms(*on(kernel_device, boxes, scores, groups, valid), 0.5, limit=3)
    assert kept[0, :2].tolist() == [0, 2]
    assert used.tolist() == [[True, True, False], [False] * 3]


def assert_nms_matches_torchvision(device, count, limit, extent=30.0):
    boxes, scores = random_boxes(2, count, extent=extent), torch.randperm(2 * count).view(2, -1).float()
    groups, valid = torch.randint(3, (2, count)), torch.rand(2, count) < 0.8
    kept, used = on("cpu", *padded_nms(*on(device, boxes, scores, groups, valid), 0.3, limit))
    for image in range(2):
        members = [(valid[image] & (groups[image] == group)).nonzero()[:, 0] for group in range(3)]
        survivors = [m[torchvision.ops.nms(boxes[image, m], scores[image, m], 0.3)] for m in members]
        expected = sorted(torch.cat(survivors).tolist(), key=lambda index: -scores[image, index])
        assert kept[image, used[image]].tolist() == expected[:limit]


@settings(max_examples=10)
@given(seed=seeds, count=st.sampled_from([1, 31, 33, 200]), limit=st.sampled_from([1, 40, 300]))
def test_nms_matches_torchvision(kernel_device, seed, count, limit):
    torch.manual_seed(seed)
    assert_nms_matches_torchvision(kernel_device, count, limit)


@given(seed=seeds, count=st.sampled_from([1, 300]), slots=st.sampled_from([1, 9, 40]), shared=st.booleans())
def test_overlaps_match_the_full_matrix(kernel_device, seed, count, slots, shared):
    torch.manual_seed(seed)
    # Whole pixels give ties, as anchors do.
    candidates = random_boxes(*((count,) if shared else (2, count)), extent=12).round()
    labels, valid = random_boxes(2, slots).round(), torch.rand(2, slots) < 0.7
    found = on("cpu", *best_overlaps(*on(kernel_device, candidates, labels, valid), mark_labels_best=True))
    for image in range(2):
        iou = torchvision.ops.box_iou(labels[image], candidates if shared else candidates[image])
        iou *= valid[image, :, None]
        expected = [iou.amax(0), iou.argmax(0), ((iou == iou.amax(1, keepdim=True)) & (iou > 0)).any(0)]
        assert_identical([tensor[image] for tensor in found], expected)


def assert_assignment_is_optimal(device, costs, valid):
    columns = assign(*on(device, costs, valid)).cpu()
    for layer, image in torch.ones(costs.shape[:2]).nonzero():
        own, found = costs[layer, image].double(), columns[layer, image]
        best = linear_sum_assignment(own[valid[image]])
        assert (found[~valid[image]] == -1).all()
        assert len(found[found >= 0].unique()) == (found >= 0).sum() == len(best[0])
        assert own[found >= 0, found[found >= 0]].sum() == pytest.approx(own[valid[image]][best].sum())


@given(
    seed=seeds, rows=st.sampled_from([1, 7, 40]), columns=st.sampled_from([1, 20, 140]), ties=st.booleans()
)
def test_assignment_costs_what_scipys_does(kernel_device, seed, rows, columns, ties):
    torch.manual_seed(seed)
    costs = torch.randn(2, 2, rows, columns) + 3 * torch.randn(columns)  # all rows want the same columns
    assert_assignment_is_optimal(kernel_device, costs.round() if ties else costs, torch.rand(2, rows) < 0.8)


def test_assignment_survives_nan(kernel_device):
    costs, valid = torch.tensor([[[torch.nan, torch.inf], [1, -torch.inf]]]), torch.tensor([[True, True]])
    assert assign(*on(kernel_device, costs, valid)).tolist() == [[0, 1]]


@needs_gpu
def test_full_sizes_on_a_gpu():
    assert_nms_matches_torchvision("cuda", 9000, 2000, extent=200)
    costs = torch.randn(6, 8, 400, 300) + 3 * torch.randn(300)
    assert_assignment_is_optimal("cuda", costs, torch.rand(8, 400) < torch.linspace(0, 1, 8)[:, None])


def assert_roi_align_matches_torchvision(device, sampling_ratio, aligned, channels, dtype=torch.float32):
    maps = [torch.randn(2, channels, *size).to(dtype).requires_grad_() for size in ((12, 16), (6, 8))]
    boxes, levels, scales = random_boxes(2, 5, extent=40) * 2 - 14, torch.randint(2, (2, 5)), [1 / 4, 1 / 8]
    actual = pyramid_roi_align(
        on(device, *maps), scales, *on(device, boxes, levels), 3, sampling_ratio, aligned
    )
    expected = torch.cat(
        [
            torchvision.ops.roi_align(
                maps[level][image, None].float(), [box[None]], 3, scales[level], sampling_ratio, aligned
            )
            for image in range(2)
            for box, level in zip(boxes[image], levels[image], strict=True)
        ]
    )
    actual, weights = actual.float().cpu(), torch.randn_like(expected)
    gradients = [
        torch.autograd.grad(out, maps, weights, materialize_grads=True) for out in (actual, expected)
    ]
    tolerance = 1e-4 if dtype == torch.float32 else 0.04
    torch.testing.assert_close(
        (actual, gradients[0]), (expected, gradients[1]), atol=tolerance, rtol=tolerance
    )


@given(
    seed=seeds,
    sampling_ratio=st.integers(0, 3),
    aligned=st.booleans(),
    channels=st.sampled_from([1, 5, 12, 32]),
    dtype=st.sampled_from(native.CUDA_TYPES),
)
def test_roi_align_matches_torchvision(kernel_device, seed, **settings):
    assert native.has_kernels(kernel_device)
    torch.manual_seed(seed)
    assert_roi_align_matches_torchvision(kernel_device, **settings)


@pytest.mark.parametrize(("sampling_ratio", "aligned"), [(0, True), (2, False)])
def test_roi_align_without_kernels(monkeypatch, sampling_ratio, aligned):
    monkeypatch.setattr(native, "has_kernels", lambda device: False)
    assert_roi_align_matches_torchvision("cpu", sampling_ratio, aligned, channels=5)
