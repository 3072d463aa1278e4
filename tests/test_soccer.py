"""SOCCER's whole step."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from helpers import ROOT, assert_identical, gradient, random_batch, snapshot, step_inputs, tiny_config

from daod import DaodError, load_config
from daod.methods import Stage, build_detector, build_method
from daod.structures import Labels

ADAPTING = Stage("adaptation", 0, ("source", "target"), pseudo_labels=True)
WEIGHTS = list(tiny_config().SOCCER.LOSS_WEIGHTS)


def soccer(overrides=None):
    torch.manual_seed(0)
    return build_method(tiny_config(overrides))


def step(model, source=(2, 3), target=(2, 1)):
    return model(step_inputs(0, ADAPTING, random_batch(source, 1), random_batch(target, 2)))


@pytest.mark.parametrize("name", ["loss_inter_cls", "loss_inter_reg"])
def test_inter_ccr_trains_the_backbone_and_the_box_head(name):
    model = soccer()
    loss = step(model)[name]
    assert loss > 0
    assert gradient(model.detector.backbone, loss).norm() > 1e-5
    assert gradient(model.detector.roi_heads, loss).norm() > 1e-5


@pytest.mark.parametrize("key", WEIGHTS)
def test_each_weight_changes_the_gradient(key):
    full, ablated = soccer(), soccer({f"SOCCER.LOSS_WEIGHTS.{key}": 0})
    gradients = [gradient(model, sum(step(model).values())) for model in (full, ablated)]
    assert not torch.equal(*gradients)
    assert_identical(gradients[0], gradient(full, sum(step(full).values())))


def test_images_without_boxes_or_pseudo_labels_give_finite_losses():
    model = soccer()
    losses = step(model, source=(0, 0), target=(0, 0))
    assert gradient(model, sum(losses.values())).isfinite().all()
    assert all(loss == 0 for name, loss in losses.items() if name.startswith(("loss_intra", "loss_inter")))
    assert losses["loss_box_reg"] == losses["loss_rpn_loc"] == 0 < losses["loss_cls"]


def test_a_zero_area_box_counts_as_no_box():
    model, source = soccer(), random_batch([2])
    source.labels.boxes[0, 1] = torch.tensor([5.0, 5, 5, 20])
    valid = source.labels.valid & (torch.arange(8) == 0)
    without = replace(source, labels=replace(source.labels, valid=valid))
    assert_identical(*(model(step_inputs(0, ADAPTING, batch, batch)) for batch in (source, without)))


def test_a_batch_is_the_mean_of_its_images():
    model, source, target = soccer(), random_batch([2, 0, 5], 1), random_batch([3, 0, 1], 2)
    pairs = zip(source.chunks(3), target.chunks(3), strict=True)
    singles = [model(step_inputs(0, ADAPTING, *pair)) for pair in pairs]
    for name, loss in model(step_inputs(0, ADAPTING, source, target)).items():
        torch.testing.assert_close(loss, sum(losses[name] for losses in singles) / 3)


def test_domains_may_differ_in_batch_size_and_burn_in_keeps_the_loss_names():
    model = soccer()
    losses = step(model, source=(1,), target=(1, 2, 3))
    assert all(loss.isfinite() and loss > 0 for loss in losses.values())
    assert list(model(step_inputs(0, Stage("burn-in", 0), random_batch([1])))) == list(losses)


def test_alignment_never_sees_pseudo_labels():
    model = soccer()
    first = step(model, target=(0, 0))
    target = random_batch((0, 0), 2)
    second = model(
        step_inputs(0, ADAPTING, random_batch((2, 3), 1), replace(target, labels=random_batch((2, 2)).labels))
    )
    for name in ("loss_adv_image", "loss_adv_instance", "loss_adv_consistency"):
        assert first[name] == second[name]


def test_pseudo_labels_are_the_detections_above_the_threshold():
    cfg, batch = tiny_config({"TEST.DETECTIONS_PER_IMAGE": 100}), random_batch([0, 0])
    model = build_method(cfg)
    teacher = build_detector(cfg)
    found = teacher.detections(batch.images, batch.sizes)
    model.pseudo_threshold = found.scores[found.valid].median().item()
    labels = model.pseudo_labels(teacher, batch)
    assert isinstance(labels, Labels) and 0 < labels.valid.sum() < found.valid.sum()
    assert_identical(
        labels.boxes[labels.valid], found.boxes[found.valid & (found.scores >= model.pseudo_threshold)]
    )


def test_training_mode_does_not_reach_the_teacher():
    cfg, batch = tiny_config({"MODEL.RESNETS.NORM": "BN"}), random_batch([0, 0])
    model = build_method(cfg)
    teacher = build_detector(cfg)
    before = snapshot(teacher)
    model.train()
    first, second = (model.pseudo_labels(teacher, batch) for _ in range(2))
    assert first.valid.any()
    assert_identical(vars(first), vars(second))
    assert_identical(before, teacher.state_dict())


INTRA_CLS, INTRA_REG = {"intra_cls", "intra_rpn_cls"}, {"intra_box_reg", "intra_rpn_loc"}


@pytest.mark.parametrize(
    ("name", "views", "terms"),
    [
        ("a_sada", 0, set()),
        ("b_mic", 1, INTRA_CLS),
        ("c_two_views", 2, INTRA_CLS),
        ("d_no_inter", 2, INTRA_CLS | INTRA_REG),
        ("e_no_intra_reg", 2, INTRA_CLS | {"inter_cls", "inter_reg"}),
        ("f_no_inter_reg", 2, INTRA_CLS | INTRA_REG | {"inter_cls"}),
        ("g_no_inter_cls", 2, INTRA_CLS | INTRA_REG | {"inter_reg"}),
    ],
)
def test_rows_of_table_4(name, views, terms):
    row = load_config(ROOT / f"configs/ablations/soccer/{name}.yaml").SOCCER
    weights = {f"SOCCER.LOSS_WEIGHTS.{key}": value for key, value in row.LOSS_WEIGHTS.items()}
    model = soccer(weights | {"SOCCER.MASK.MODE": row.MASK.MODE})
    active = {name.removeprefix("loss_") for name, loss in step(model).items() if loss > 0}
    always = {"cls", "box_reg", "rpn_cls", "rpn_loc", "adv_image", "adv_instance", "adv_consistency"}
    assert active == always | terms
    assert len(model.target_views(random_batch([0]))) == views


def test_inter_ccr_with_one_view_is_refused():
    with pytest.raises(DaodError, match="two views"):
        soccer({"SOCCER.MASK.MODE": "single"})


def test_each_class_threshold_follows_its_own_score_on_the_source():
    model = soccer({"SOCCER.PSEUDO_THRESHOLD": 0.8, "SOCCER.THRESHOLD_SCALE": 1.0})
    head = model.detector.roi_heads.box_predictor.cls_score
    torch.nn.init.zeros_(head.weight)
    head.bias.data = torch.tensor([0.49, 0.16, 0.01, 0.34]).log()
    step(model, source=(8, 8))
    thresholds = model.class_thresholds
    thresholds.scores.end_step(applied=True)
    thresholds.end_epoch()
    assert thresholds.values.tolist() == pytest.approx([0.64 + 0.2 * root for root in (0.7, 0.4, 0.1)])


def test_doubtful_detections_become_regions_to_ignore():
    model = soccer({"SOCCER.PSEUDO_THRESHOLD": 0.6, "SOCCER.DOUBTFUL_THRESHOLD": 0.3})
    model.class_thresholds.values[1] = 0.4
    boxes = torch.tensor([[[x, 0, x + 10, 10.0] for x in (0, 20, 40, 60)]])
    scores = torch.tensor([[0.7, 0.5, 0.5, 0.2]])
    found = Labels(boxes, torch.tensor([[0, 0, 1, 1]]), scores > 0, scores)
    labels = model.pseudo_labels(SimpleNamespace(detections=lambda *_: found), random_batch([0]))
    assert labels.boxes[labels.valid][:, 0].tolist() == [0, 40]
    assert labels.ignores(boxes).tolist() == [[False, True, False, False]]
