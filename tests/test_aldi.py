import math
from dataclasses import replace

import pytest
import torch
from helpers import assert_identical, finished, gradient, random_batch, snapshot, step_inputs, tiny_aldi

from daod.methods import build_detector, build_method
from daod.methods.aldi.distillation import anchor_distillation, roi_distillation
from daod.methods.aldi.erasing import erased
from daod.modeling.rcnn.roi_heads import BoxOutputs
from daod.modeling.rcnn.rpn import AnchorOutputs
from daod.modeling.rcnn.sampling import Samples

LN3 = math.log(3)  # the logit of 3/4


def test_anchor_terms_by_hand_on_the_sampled_anchors():
    student = AnchorOutputs(None, [3], torch.tensor([[0, 50, LN3]]), torch.zeros(1, 3, 4))
    teacher = AnchorOutputs(None, [3], torch.tensor([[LN3, -50, 0]]), torch.arange(12.0).view(1, 3, 4))
    used, positive = torch.tensor([[True, True, False]]), torch.tensor([[True, False, False]])
    samples = Samples(torch.tensor([[2, 0, 1]]), used, positive, *[None] * 4)
    losses = anchor_distillation(student, teacher, samples)
    assert losses["loss_distill_rpn_cls"] == pytest.approx((-math.log(3 / 16) / 2 + math.log(2)) / 2)
    assert losses["loss_distill_rpn_loc"] == (8 + 9 + 10 + 11) / 4
    floored = anchor_distillation(student, teacher, samples, min_positives=16)
    assert floored["loss_distill_rpn_loc"] == (8 + 9 + 10 + 11) / 4 / 16


def test_roi_terms_by_hand():
    """The teacher sees class 1 in the first ROI and background in the second. The third is padding."""
    taught = torch.tensor([[[0, LN3, 0], [0, 0, LN3], [LN3, 0, 0]]])
    teacher = BoxOutputs(None, taught, torch.arange(24.0).view(1, 3, 2, 4))
    student = BoxOutputs(None, taught * math.log(2) / LN3, torch.zeros(1, 3, 2, 4))
    losses = roi_distillation(student, teacher, torch.tensor([[True, True, False]]))
    assert losses["loss_distill_cls"] == pytest.approx(3 / 5 * math.log(2) + 2 / 5 * math.log(4))
    assert losses["loss_distill_box_reg"] == (4 + 5 + 6 + 7) / 2


def step(overrides=None, boxes=(2, 0), same_teacher=False):
    cfg = tiny_aldi(overrides)
    source, target = random_batch(boxes), random_batch([0, 0], seed=1)
    model = build_method(cfg)
    teacher = build_detector(cfg)
    if same_teacher:
        teacher.load_state_dict(model.state_dict())
    with torch.no_grad():
        target = replace(target, labels=model.pseudo_labels(teacher, target))
    return model, model(step_inputs(0, model.plan(8, 0)[-1], source, target, teacher))


def test_a_student_that_equals_its_teacher_and_sees_the_same_has_nothing_to_learn():
    norms = []
    for ratio in (0.0, 0.5):
        model, losses = step({"ALDI.MASK.RATIO": ratio}, same_teacher=True)
        norms.append(gradient(model, losses["loss_distill_cls"] + losses["loss_distill_rpn_cls"]).norm())
        assert (losses["loss_distill_rpn_loc"] + losses["loss_distill_box_reg"] < 1e-5) == (not ratio)
    assert norms[0] < 1e-3 * norms[1]


@pytest.mark.parametrize("key", tiny_aldi().ALDI.LOSS_WEIGHTS)
def test_each_weight_changes_the_gradient(key):
    full, less = (
        gradient(model, sum(losses.values()))
        for model, losses in (step(), step({f"ALDI.LOSS_WEIGHTS.{key}": 0}))
    )
    assert not torch.allclose(full, less)


def test_no_boxes_and_no_pseudo_labels_are_finite():
    model, losses = step({"ALDI.PSEUDO_THRESHOLD": 1.0}, boxes=(0, 0))
    assert gradient(model, sum(losses.values())).isfinite().all()


def test_an_erasure_has_its_odds_area_and_aspect_and_spares_the_padding():
    batch = replace(random_batch([0] * 300, size=(70, 90)), sizes=torch.tensor([[60, 80]] * 300))
    changed = (erased(batch, [(0.7, 0.1, 0.2, 0.25, 0.25)]) != batch.images).any(1)
    assert not changed[:, 60:].any() and not changed[:, :, 80:].any()
    heights, widths = (changed.any(axis).sum(1)[changed.flatten(1).any(1)] for axis in (2, 1))
    assert len(heights) / 300 == pytest.approx(0.7, abs=0.07)
    assert [share.item() for share in (heights * widths / 4800).aminmax()] == pytest.approx(
        [0.1, 0.2], abs=0.015
    )
    assert (heights / widths - 0.25).abs().max() < 0.02


def test_the_burn_in_is_averaged_has_its_own_batch_and_restarts_the_student(run_config):
    seen = {}

    def before(trainer):
        has_moments = bool(trainer.optimizer.state)
        seen[trainer.iter] = snapshot(trainer.student), snapshot(trainer.teacher), has_moments

    def after(trainer):
        seen[trainer.iter] += (len(trainer.inputs[0].source), trainer.inputs[0].target is None)

    settings = {"TEACHER.BURN_IN": 0.5, "TEACHER.EMA": 0.75, "ALDI.BURN_IN_IMS_PER_BATCH": 3}
    finished(run_config(settings, base=tiny_aldi), before_step=before, after_step=after)
    for key, average in seen[1][1].items():
        torch.testing.assert_close(average, 0.75 * seen[0][0][key] + 0.25 * seen[1][0][key])
    assert_identical(seen[2][0], seen[2][1])
    assert [seen[n][3:] for n in range(4)] == [(3, True)] * 2 + [(2, False)] * 2
    assert [seen[n][2] for n in range(4)] == [False, True, True, True]
