"""The padded Faster R-CNN against Detectron2's own."""

import pytest
import torch
from detectron2.modeling.matcher import Matcher
from detectron2.structures import Boxes, pairwise_iou
from detectron2.utils.events import EventStorage
from helpers import gradient, random_batch, random_boxes, step_inputs, tiny_config
from hypothesis import given
from hypothesis import strategies as st

from daod import DaodError
from daod.methods import Stage, build_method
from daod.modeling.rcnn.sampling import match, sample
from daod.structures import Labels


def twins(overrides):
    ours, stock = (
        build_method(tiny_config({"MODEL.META_ARCHITECTURE": name, **overrides}))
        for name in ("PaddedRCNN", "GeneralizedRCNN")
    )
    stock.load_state_dict(ours.state_dict())
    return ours, stock


@given(st.integers(0, 10**6), st.lists(st.integers(0, 20), min_size=1, max_size=3), st.booleans())
def test_matching_equals_detectron2s(seed, counts, low_quality):
    labels, anchors = random_batch(counts, seed).labels, random_boxes(300)
    matcher = Matcher([0.3, 0.7], [0, -1, 1], low_quality)
    indices, verdicts = match(anchors, labels, matcher)
    for image, count in enumerate(counts):
        expected = matcher(pairwise_iou(Boxes(labels.boxes[image, :count]), Boxes(anchors)))
        assert torch.equal(verdicts[image], expected[1])
        assert torch.equal(indices[image], expected[0])


@given(st.integers(0, 40), st.integers(1, 40), st.integers(0, 10**6))
def test_sampling_fills_the_quota_without_repeats(positives, negatives, key):
    box = torch.tensor([[0, 0, 10, 10.0]])
    candidates = torch.cat([box.expand(positives, 4), (box + 50).expand(negatives, 4)])
    labels, keys = Labels.pad([box], [torch.tensor([2])]), torch.tensor([key], dtype=torch.int32)
    drawn = sample(candidates, None, labels, Matcher([0.5], [0, 1]), 32, 0.25, keys)
    indices = drawn.indices[drawn.valid].tolist()
    assert len(set(indices)) == len(indices) == min(32, min(positives, 8) + negatives)
    assert drawn.positive[drawn.valid].tolist() == [index < positives for index in indices]
    assert drawn.positive.sum() == min(positives, 8)


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"MODEL.RPN.BOUNDARY_THRESH": 0, "MODEL.ROI_BOX_HEAD.POOLER_TYPE": "ROIAlign", "INPUT.FORMAT": "RGB"},
        {
            "MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG": True,
            "MODEL.ROI_BOX_HEAD.SMOOTH_L1_BETA": 0.0,
            "MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO": 0,
            "MODEL.RPN.LOSS_WEIGHT": 2.0,
        },
    ],
)
def test_losses_and_gradients_equal_detectron2s(overrides):
    # Quotas above the number of candidates take the randomness out of both samplers.
    quotas = {f"MODEL.{part}.BATCH_SIZE_PER_IMAGE": 1000 for part in ("RPN", "ROI_HEADS")}
    ours, stock = twins(quotas | {"MODEL.RPN.POST_NMS_TOPK_TRAIN": 20} | overrides)
    batch = random_batch([3, 3])
    batch.sizes[1] = torch.tensor([44, 52])
    inputs = step_inputs(0, Stage("test", 0), batch)
    with EventStorage():
        actual, expected = ours(inputs), stock(inputs)
    torch.testing.assert_close(actual, expected)
    gradients = gradient(ours, sum(actual.values())), gradient(stock, sum(expected.values()))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_padded_detections_equal_detectron2s():
    ours, stock = (model.eval() for model in twins({"INPUT.FORMAT": "RGB", "TEST.DETECTIONS_PER_IMAGE": 30}))
    batch = random_batch([0, 0])
    with torch.no_grad():
        found, results = (
            ours.detector.detections(batch.images, batch.sizes),
            stock([{"image": image} for image in batch.images]),
        )
    for image, result in enumerate(results):
        expected, valid = result["instances"], found.valid[image]
        assert len(expected) > 5
        torch.testing.assert_close(found.boxes[image, valid], expected.pred_boxes.tensor, atol=1e-3, rtol=0)
        torch.testing.assert_close(found.scores[image, valid], expected.scores)
        assert torch.equal(found.classes[image, valid], expected.pred_classes)


def test_settings_that_would_be_ignored_are_refused():
    with pytest.raises(DaodError, match="BBOX_REG_LOSS_TYPE"):
        build_method(tiny_config({"MODEL.RPN.BBOX_REG_LOSS_TYPE": "giou"}))
