"""Each of SOCCER's equations on values worked by hand."""

from math import log
from types import SimpleNamespace

import pytest
import torch
from detectron2.utils.events import EventStorage
from helpers import tiny_config
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from daod.methods import build_method
from daod.methods.masking import Masking
from daod.methods.soccer.alignment import image_loss
from daod.methods.soccer.huber import MovingHuber, SigmaUpdate
from daod.methods.soccer.inter import Detections, PairCount, differentiable_detections, inter_losses, pair_up
from daod.methods.soccer.intra import intra_losses
from daod.modeling.rcnn.roi_heads import BoxOutputs
from daod.modeling.rcnn.rpn import AnchorLosses, Proposals
from daod.modeling.rcnn.sampling import Samples

T = torch.tensor
KEYS = torch.arange(64, dtype=torch.int32)


@given(st.integers(8, 70), st.integers(8, 70), st.integers(2, 32))
def test_complementary_views_show_each_pixel_once(height, width, patch):
    masks = Masking("complementary", [patch], 0.5)(KEYS[:3], height, width)
    assert masks.shape == (2, 3, 1, height, width) and (masks.sum(0) == 1).all()


def test_masks_have_their_patch_size_and_ratio():
    first = Masking("single", [8], 0.3)(KEYS, 64, 96)[0]
    patches = first.view(64, 8, 8, 12, 8).float().mean((2, 4))
    assert set(patches.unique().tolist()) == {0, 1}
    assert patches.mean().item() == approx(0.7, abs=0.02)
    assert not torch.equal(first[0], first[1])


def test_independent_masks_overlap_and_sizes_are_drawn_per_image():
    first, second = Masking("independent", [8], 0.5)(KEYS, 64, 96)
    assert (first & second).float().mean().item() == approx(0.25, abs=0.02)
    mixed = Masking("single", [8, 32], 0.5)(KEYS, 64, 96)[0].view(64, 2, 32, 3, 32).float()
    assert 20 < (mixed.std((2, 4)) == 0).flatten(1).all(1).sum() < 44


def test_huber_and_its_moving_sigma():
    huber = MovingHuber(0.6)
    hook = SigmaUpdate({"test": huber})

    def end_step(applied=True):
        with EventStorage() as storage:
            hook.trainer = SimpleNamespace(step_applied=applied, logs_step=True, storage=storage)
            hook.after_step()
        return huber.sigma.item()

    errors, valid = T([[[0.2, -0.4, 1.0, -6.4], [9.0] * 4]]), T([[True, False]])
    assert huber(errors, valid).flatten().tolist() == approx([0.02, 0.08, 0.42, 3.66, 0, 0, 0, 0])
    assert end_step() == approx(2.0)
    assert huber(errors, valid)[0, 0].tolist() == approx([0.02, 0.08, 0.5, 10.8])
    assert end_step(applied=False) == approx(2.0)
    huber(errors, ~valid & valid)  # a pass without foreground does not count
    assert end_step() == approx(2.0)
    for expected in (1.0, 2 / 3, 0.6):
        huber(0 * errors, valid)
        assert end_step() == approx(expected)
    restored = MovingHuber(0.1)
    restored.load_state_dict(huber.state_dict())
    assert restored.sigma.item() == approx(0.5)


def two_rois(rows, positive_candidates):
    """Each row has a foreground ROI of class 0, exactly on its label, and a background ROI."""
    boxes = T([[0, 0, 16, 16.0], [16, 16, 32, 32]]).expand(rows, 2, 4)
    zeros, positive = torch.zeros(rows, 2, dtype=torch.int64), T([[True, False]] * rows)
    return Samples(zeros, zeros == 0, positive, boxes, boxes, zeros, T(positive_candidates))


def test_intra_ccr():
    probabilities = T([[[0.5, 0.1, 0.1, 0.3], [0.1, 0.05, 0.05, 0.8]], [[0.2, 0.6, 0.1, 0.1], [0.25] * 4]])
    deltas = torch.zeros(2, 2, 3, 4)
    deltas[0, 0, 0], deltas[1, 0, 0], deltas[:, 1] = T([0.2, 0, 0, 1.0]), T([0, -0.4, 0, 0]), 7
    logits = probabilities.log().requires_grad_()
    anchors = AnchorLosses(T([[0.0], [log(3)]], requires_grad=True), T([[0.4], [0.8]]), T([[1.0], [2.0]]))
    heads, outputs = build_method(tiny_config()).detector.roi_heads, BoxOutputs(deltas, logits, deltas)
    losses = intra_losses(anchors, outputs, two_rois(2, [3, 1]), heads, MovingHuber(0.6), views=2)

    first, second = -(0.5 * log(0.5) + 0.8 * log(0.8)) / 2, -(0.6 * log(0.2) + 0.25 * log(0.25)) / 2
    assert losses["loss_intra_cls"].item() == approx(0.75 * first + 0.25 * second)
    assert losses["loss_intra_box_reg"].item() == approx(0.75 * (0.02 + 0.42) / 2 + 0.25 * 0.08 / 2)
    assert losses["loss_intra_rpn_cls"].item() == approx(0.75 * 0.5 * 0.4 + 0.25 * 0.75 * 0.8)
    assert losses["loss_intra_rpn_loc"].item() == approx(0.75 * 1 + 0.25 * 2)
    sum(losses.values()).backward()
    # The ROI weight is a constant, so the gradient is λ·w·(p − onehot)/2. The RPN weight is not.
    torch.testing.assert_close(logits.grad[0, 0], 0.75 * 0.5 * T([-0.5, 0.1, 0.1, 0.3]) / 2)
    assert anchors.logits.grad[0].item() == approx(0.75 * 0.25 * 0.4)


def detections(boxes, probabilities=None, slots=3):
    unused = slots - len(boxes)
    logits = T([(probabilities or [[1.0] * 3] * len(boxes)) + [[1.0] * 3] * unused]).log()
    padded = T([boxes + [[0, 0, 10, 10]] * unused], dtype=torch.float32)
    return Detections(
        logits.requires_grad_(), padded.requires_grad_(), torch.arange(slots)[None] < len(boxes)
    )


def test_the_larger_set_chooses_partners():
    many, few = detections([[50, 50, 60, 60], [0, 0, 10, 10], [0, 0, 10, 9]]), detections([[0, 0, 10, 10]])
    for views, expected in (((many, few), [[1, 2], [0, 0]]), ((few, many), [[0, 0], [1, 2]])):
        *indices, paired = pair_up(*views, 0.75)
        assert [index[paired].tolist() for index in indices] == expected
    assert pair_up(many, few, 0.95)[2].sum() == 1


def test_inter_ccr():
    first = detections(
        [[0, 0, 20, 20], [40, 0, 60, 20], [80, 80, 90, 90]], [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6], [1, 1, 1]]
    )
    second = detections([[40, 0, 60, 22], [2, 0, 22, 20]], [[0.2, 0.5, 0.3], [0.3, 0.6, 0.1]])
    losses = inter_losses(first, second, 0.75, (10, 10, 5, 5), MovingHuber(0.6))

    pairs = [0.6 * log(0.2) + 0.7 * log(0.3), 0.5 * log(0.3) + 0.3 * log(0.5)]
    assert losses["loss_inter_cls"].item() == approx(-sum(pairs) / 4)
    # The first pair differs by dx = 10·2/20; the second by dy = 10·1/21 and dh = 5·ln(22/20).
    terms = [0.6 * (1 - 0.3), (10 / 21) ** 2 / 2, (5 * log(1.1)) ** 2 / 2]
    assert losses["loss_inter_reg"].item() == approx(sum(terms) / 8, rel=1e-5)
    sum(losses.values()).backward()
    for view in (first, second):
        assert (
            view.logits.grad[0].any(1).tolist() == view.boxes.grad[0].any(1).tolist() == [True, True, False]
        )


def test_inter_ccr_without_pairs_is_an_attached_zero():
    losses = inter_losses(detections([[0, 0, 9, 9]]), detections([]), 0.75, (10, 10, 5, 5), MovingHuber(0.6))
    assert all(loss.item() == 0 and loss.requires_grad for loss in losses.values())


def test_image_alignment_weighs_levels_equally():
    fine, coarse = torch.zeros(2, 1, 1, 3), T([0, 2 * log(3)]).expand(2, 1, 1, 2)
    # The coarse level becomes (0, ln 3, ln 9): probabilities 0.5, 0.75 and 0.9 of being the source.
    source, target = -log(0.5 * 0.75 * 0.9), -log(0.5 * 0.25 * 0.1)
    assert image_loss([fine, coarse], T([True, False])).item() == approx((6 * log(2) + source + target) / 12)


def align(model, features, roi_features, rois):
    return model.alignment(features, model.detector.roi_heads, roi_features, rois, T([True, False]), KEYS[:2])


def test_instance_alignment_and_consistency_use_each_rois_own_level():
    model = build_method(tiny_config())
    with torch.no_grad():
        for parameter in model.alignment.parameters():
            parameter.zero_()
        for level, (image, instance) in enumerate([(0.8, 0.75), (0.3, 0.5)]):
            model.alignment.image.heads[f"p{level + 2}"][-1].bias += T(image).logit()
            model.alignment.instance.heads[level][-1].bias += T(instance).logit()
    rois = two_rois(2, [1, 1])
    rois = Samples(**vars(rois) | {"boxes": T([[0, 0, 111, 111.0], [0, 0, 112, 112]]).expand(2, 2, 4)})
    features = {"p2": torch.randn(2, 32, 32, 32), "p3": torch.randn(2, 32, 16, 16)}
    losses = align(model, features, torch.randn(2, 2, 128), rois)
    assert losses["loss_adv_instance"].item() == approx(-log(0.75 * 0.5 * 0.25 * 0.5) / 4)
    assert losses["loss_adv_consistency"].item() == approx((0.05 + 0.2) / 2, rel=1e-4)


@pytest.mark.parametrize(
    ("loss", "factors"), [("image", (-0.025, 0)), ("instance", (0, -0.1)), ("consistency", (0.0025, 0.01))]
)
def test_alignment_scales_only_the_detectors_gradient(loss, factors, monkeypatch):
    model = build_method(tiny_config())
    for parameter in model.alignment.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    features = {name: torch.randn(2, 32, 8, 8, requires_grad=True) for name in ("p2", "p3")}
    roi_features = torch.randn(2, 2, 128, requires_grad=True)

    def gradients():
        value = align(model, features, roi_features, two_rois(2, [1, 1]))[f"loss_adv_{loss}"]
        inputs = [features["p2"], roi_features, *model.alignment.parameters()]
        return torch.autograd.grad(value, inputs, materialize_grads=True)

    actual = gradients()
    monkeypatch.setattr("daod.methods.soccer.alignment.scale_gradient", lambda tensor, factor: tensor)
    plain = gradients()
    for ours, unscaled, factor in zip(actual, plain, factors, strict=False):
        assert unscaled.any() == bool(factor)
        torch.testing.assert_close(ours, factor * unscaled, atol=1e-10, rtol=1e-3)
    torch.testing.assert_close(actual[2:], plain[2:])


def test_a_stray_pair_counts_only_as_its_share_of_the_least_number():
    views = (detections([[x, 0, x + 20, 20]], [[0.7, 0.2, 0.1]]) for x in (0, 2))
    count = PairCount()
    losses = inter_losses(*views, 0.75, (10, 10, 5, 5), MovingHuber(0.6), min_pairs=8, pairs=count)
    assert losses["loss_inter_cls"].item() == approx(-0.7 * log(0.7) / 8)
    assert losses["loss_inter_reg"].item() == approx(0.6 * (1 - 0.3) / 4 / 8)
    assert count.counts.tolist() == [1, 1]


@pytest.mark.parametrize(("with_background", "lefts"), [(True, [20, 0]), (False, [0])])
def test_a_box_whose_best_class_is_the_background_is_no_object_to_pair(with_background, lefts, monkeypatch):
    heads = build_method(tiny_config()).detector.roi_heads
    probabilities = T([[0.35, 0.2, 0.2, 0.25], [0.4, 0.05, 0.05, 0.5]])

    def predict(features, boxes):
        logits = probabilities[(boxes[..., 0] > 0).long()].log()
        return BoxOutputs(None, logits, torch.zeros(*boxes.shape[:2], 3, 4))

    monkeypatch.setattr(heads, "predict", predict)
    proposals = Proposals(T([[[0, 0, 10, 10], [20, 0, 30, 10.0]]]), T([[True, True]]))
    found = differentiable_detections(heads, {}, proposals, 2, with_background)
    assert found.boxes[found.valid][:, 0].tolist() == lefts
