from dataclasses import replace
from math import log, sqrt

import pytest
import torch
from helpers import (
    ROOT,
    assert_identical,
    finished,
    gradient,
    logged,
    random_batch,
    snapshot,
    step_inputs,
    tiny_mrt,
)

from daod import load_config
from daod.methods import build_method
from daod.methods.mrt.discriminators import Discriminators, domain_loss
from daod.methods.mrt.schedule import Schedule
from daod.methods.mrt.thresholds import Thresholds
from daod.modeling.detr.pyramid import Pyramid

MAE_STEP, TEACHING_STEP = 2, 4


def mrt(overrides=None):
    torch.manual_seed(0)
    return build_method(tiny_mrt(overrides))


def step(model, number=TEACHING_STEP, source=None, target=None):
    stage = [stage for stage in model.plan(8, 0) if stage.start <= number][-1]
    source, target = source or random_batch((2, 3), 1), target or random_batch((2, 1), 2)
    return model(step_inputs(number, stage, source, target if "target" in stage.streams else None))


def test_each_stage_has_its_losses_under_the_same_names():
    model = mrt()
    stages = [step(model, number) for number in (0, MAE_STEP, TEACHING_STEP, TEACHING_STEP + 1)]
    assert all(losses.keys() == stages[0].keys() for losses in stages)
    source = {"class", "l1", "giou"}
    teaching = source | {"pseudo_class", "adv_backbone", "adv_encoder", "adv_decoder"}
    active = [{name.removeprefix("loss_") for name, loss in losses.items() if loss} for losses in stages]
    assert active == [source, source | {"mae"}, teaching | {"mae"}, teaching]
    for losses in stages[1:]:  # sharing a pass changes nothing
        torch.testing.assert_close(losses["loss_class"], stages[0]["loss_class"])


@pytest.mark.parametrize(
    "key", [*(f"LOSS_WEIGHTS.{key}" for key in tiny_mrt().MRT.LOSS_WEIGHTS), "MAE.WEIGHT"]
)
def test_each_weight_changes_the_gradient(key):
    models = [mrt({f"MRT.{key}": weight}) for weight in (0, 1)]
    assert not torch.allclose(*(gradient(model, sum(step(model).values())) for model in models), atol=1e-6)


def test_the_mae_gradient_reaches_the_encoder_and_backbone_but_not_the_detectors_decoder():
    model = mrt()
    loss = step(model, MAE_STEP)["loss_mae"]
    assert all(
        gradient(part, loss).norm() > 1e-6
        for part in (model.detector.encoder, model.detector.input_proj, model.detector.backbone, model.mae)
    )
    assert not gradient(model.detector.decoder, loss).any()


@pytest.mark.parametrize(
    ("data", "uses"), [("target", [False, True]), ("source", [True, False]), ("both", [True, True])]
)
def test_the_mae_reads_the_chosen_domain(data, uses):
    model, other = mrt({"MRT.MAE.DATA": data}), random_batch((1, 1), 9)
    changed = [step(model, MAE_STEP, **{side: other})["loss_mae"] for side in ("source", "target")]
    assert [not torch.isclose(loss, step(model, MAE_STEP)["loss_mae"], rtol=1e-6) for loss in changed] == uses


def test_the_mask_hides_its_share_and_leaves_the_valid_ratios_to_the_padding():
    maps, sizes = [torch.zeros(2, 8, 40, 60), torch.zeros(2, 8, 20, 30)], torch.tensor([[80, 120], [40, 96]])
    pyramid = Pyramid.flatten(maps, sizes, (80, 120))
    masked = mrt().mae.mask(pyramid, torch.arange(2, dtype=torch.int32))
    torch.testing.assert_close(masked.valid_ratios, torch.tensor([[[1, 1]] * 2, [[0.8, 0.5]] * 2]))
    assert_identical(masked.centres, pyramid.centres)
    assert not (masked.visible & ~pyramid.visible).any()
    assert (masked.visible.sum(1) / pyramid.visible.sum(1)).tolist() == pytest.approx([0.2, 0.2], abs=0.03)


def test_the_mae_loss_covers_all_cells_but_the_padding_at_any_size():
    model = mrt({"MRT.MAE.RATIO": 1.0})
    torch.nn.init.zeros_(model.mae.output.weight)
    torch.nn.init.ones_(model.mae.output.bias)
    features, pyramid = model.detector.embed(
        random_batch((0, 0), size=(56, 40)).images, torch.tensor([[56, 40], [24, 40]])
    )
    wanted = torch.full_like(features, 3.0).requires_grad_()
    wanted.data[:, :, 3:] = 2
    losses = model.mae(model.mae.mask(pyramid, torch.arange(2, dtype=torch.int32)), wanted)
    assert losses.tolist() == pytest.approx([(3 * 4 + 4 * 1) / 7, 4])
    losses.sum().backward()
    assert wanted.grad is None


def test_discriminators_add_the_two_domains_and_reverse_the_gradient():
    logits = torch.tensor(
        [[[0.8, 0.5], [0.2, 0.5]], [[0.6, 0.9], [0.4, 0.1]], [[0.3, 0.3], [0.7, 0.7]]]
    ).log()
    assert domain_loss(logits, 1).item() == pytest.approx(
        -log(0.8 * 0.5) / 2 - log(0.4 * 0.1 * 0.7 * 0.7) / 4
    )
    networks, maps = Discriminators(4, 4, 1), torch.randn(2, 4, 3, 4, requires_grad=True)
    for reversed_logits, plain in (
        (networks.backbone(maps), networks.for_backbone(maps)),
        (networks.encoder([maps]), networks.for_encoder[0](maps)),
        (networks.decoder(maps[:, 0]), networks.for_decoder(maps[:, 0])),
    ):
        (ours,), (expected,) = (torch.autograd.grad(out.sum(), maps) for out in (reversed_logits, plain))
        assert expected.any()
        torch.testing.assert_close(ours, -expected)


def test_thresholds_follow_the_formula():
    thresholds = Thresholds(3, start=0.3, momentum=0.9, scale=0.5, low=0.25, high=0.45)
    logits = torch.tensor(
        [[[0.5, 0.1, 0.1], [0.7, 0.2, 0.1], [0.1, 0.1, 0.99], [0.001, 0.01, 0.001]]]
    ).logit()

    def epoch():
        for queries, applied in (([0, -1], True), ([1, 3], True), ([2, 2], False)):
            thresholds.observe(logits, torch.tensor([queries]))
            thresholds.scores.end_step(applied)
        thresholds.end_epoch()
        return thresholds.values.tolist()

    assert epoch() == pytest.approx([0.27 + 0.05 * sqrt(0.6), 0.27 + 0.05 * 0.1, 0.3])
    assert [epoch() for _ in range(100)][-1] == pytest.approx([0.387, 0.25, 0.3], abs=1e-3)
    thresholds.scale = 0.9
    assert [epoch() for _ in range(10)][-1][0] == pytest.approx(0.45)


def test_pseudo_labels_use_their_own_class_threshold_and_agnostic_nms():
    thresholds = Thresholds(2, 0.3, 0.9, 0.5, 0, 1)
    thresholds.values[1] = 0.6
    scores = torch.tensor([[[0.4, 0.1], [0.35, 0.5], [0.1, 0.9], [0.8, 0.1]]])
    boxes = torch.tensor([[[0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9], [40, 0, 49, 10.0]]])
    labels = thresholds.select(scores, boxes, 0.7)
    assert labels.classes[labels.valid].tolist() == [1, 0] and labels.boxes[0, :, 0].tolist() == [40, 0]


def test_the_papers_schedule():
    cfg = load_config(ROOT / "configs/base/mrt.yaml")
    schedule = Schedule(cfg, cfg.SOLVER.MAX_ITER)
    teaching = 18550 + 14840
    plan = [(stage.start, stage.lr_factor) for stage in schedule.stages()]
    assert plan == [(0, 1), (14840, 0.1), (18550, 1), (18550 + 11130, 0.1), (teaching, 1)]
    assert [n for n in range(63070) if schedule.ends_period(n, 40)] == [teaching + 14840]
    assert [n for n in range(teaching + 800) if schedule.ends_period(n, 1)] == [
        teaching + 371,
        teaching + 742,
    ]
    steps = [18549, 18550, teaching + 3709, teaching + 3710, teaching + 29680 // 4]
    expected = {"hard": [0, 1, 1, 0, 0], "none": [0, 1, 1, 1, 1], "linear": [0, 1, 0.875, 0.875, 0.75]}
    for cfg.MRT.MAE.DECAY, weights in expected.items():
        assert [schedule.mae_weight(n) for n in steps] == pytest.approx(weights, abs=1e-4)


HEADS = {"query_embed", "reference_points", "class_embed", "bbox_embed"}


@pytest.mark.parametrize(
    ("overrides", "saved_before", "reset"),
    [
        ({}, 4, {"backbone", "input_proj", "encoder"} | HEADS),
        ({"MRT.RETRAIN.PARTS": ("decoder",), "MRT.RETRAIN.WEIGHTS": "source"}, 2, {"decoder"}),
        ({"MRT.RETRAIN.PARTS": ("encoder",), "MRT.RETRAIN.WEIGHTS": "initial"}, 0, {"encoder"}),
    ],
)
def test_retraining_resets_exactly_its_parts_and_never_the_teacher(
    run_config, overrides, saved_before, reset
):
    before, after = [], []

    def record(states):
        return lambda trainer: states.append((snapshot(trainer.student), snapshot(trainer.teacher)))

    trainer = finished(
        run_config(overrides, base=tiny_mrt), before_step=record(before), after_step=record(after)
    )
    student, teacher = before[6]
    assert {key.split(".")[0] for key in student if not torch.equal(student[key], after[5][0][key])} == reset
    for key, tensor in student.items():
        assert_identical(tensor, (before[saved_before] if key.split(".")[0] in reset else after[5])[0][key])
    assert_identical(teacher, after[5][1])
    for number in (1, 2, 3, 5, 7):
        assert_identical(before[number], after[number - 1])
    assert_identical(snapshot(trainer.student), after[7][0])
    assert trainer.optimizer.state[trainer.student.detector.encoder.level_embed]["step"] == 4


def test_stage_changes(run_config):
    seen, mae = [], []

    def record(trainer):
        inputs, layer = trainer.inputs[0], trainer.student.detector.decoder.layers[0]
        steps = int(trainer.optimizer.state[layer.linear1.weight]["step"])
        size, rate = inputs.source.sizes[0, 0].item(), round(trainer.storage.latest()["lr"][0] * 1e5)
        seen.append(
            (layer.dropout.p, size, inputs.source.strong is not None, inputs.teacher is not None, rate, steps)
        )

    settings = {"MODEL.DETR.DROPOUT": 0.1, "INPUT.MIN_SIZE_TRAIN": (40,), "MRT.STAGES.LR_DROPS": (1, 0, 0)}
    trainer = finished(
        run_config(settings, base=tiny_mrt),
        after_step=record,
        before_step=lambda trainer: mae.append(trainer.student.mae.mask_query.clone()),
    )
    assert seen[:5] == [
        (0.1, 40, False, False, 40, 1),
        (0.1, 40, False, False, 4, 2),
        (0.0, 48, True, False, 10, 1),
        (0.0, 48, True, False, 10, 2),
        (0.0, 48, True, True, 10, 1),
    ]
    assert (mae[3] - mae[2]).norm() < 0.1 < (mae[4] - mae[3]).norm()
    assert logged(trainer.cfg.OUTPUT_DIR)[0]["threshold/red"] > 0.005


def test_teaching_starts_from_given_weights(run_config):
    first = finished(run_config({"MRT.STAGES.EPOCHS": (1, 1, 0), "SOLVER.MAX_ITER": 2}, base=tiny_mrt))
    weights = {"MODEL.WEIGHTS": f"{first.cfg.OUTPUT_DIR}/model_final.pth", "MRT.STAGES.EPOCHS": (0, 0, 4)}
    second = finished(run_config(weights | {"TEACHER.EMA": 1.0, "SOLVER.MAX_ITER": 4}, base=tiny_mrt))
    given = {key: first.student.state_dict()[key] for key in first.teacher.state_dict()}
    assert_identical(second.teacher.state_dict(), given)
    assert_identical(second.student.retraining.saved["class_embed.weight"], given["class_embed.weight"])


@pytest.mark.parametrize(
    ("name", "stages", "mae", "thresholds", "retraining"),
    [
        ("1_source_only", {"source-only"}, False, False, False),
        ("2_mae_only", {"source-only", "MAE"}, True, False, False),
        ("3_baseline", {"source-only", "teaching"}, False, False, False),
        ("4_thresholds", {"source-only", "teaching"}, False, True, False),
        ("5_no_retraining", {"source-only", "MAE", "teaching"}, True, True, False),
        ("6_no_mae", {"source-only", "teaching"}, False, True, True),
    ],
)
def test_rows_of_table_4(run_config, name, stages, mae, thresholds, retraining):
    cfg, seen = run_config({"SOLVER.IMS_PER_BATCH": 1}, base=tiny_mrt), set()
    cfg.MRT = load_config(ROOT / f"configs/ablations/mrt/{name}.yaml").MRT
    history = finished(cfg, after_step=lambda trainer: seen.add(trainer.stage.name)).storage.histories()
    assert seen == stages
    assert (history["loss_mae"].global_avg() > 0) == mae
    assert ("threshold/red" in history, "retraining" in history) == (thresholds, retraining)


def test_no_pseudo_labels_and_no_boxes_are_finite():
    model, empty = mrt({"MRT.LOSS_WEIGHTS.PSEUDO_BOX": 1}), random_batch((0, 0))
    losses = step(model, source=empty, target=replace(empty, sizes=torch.tensor([[48, 64], [9, 7]])))
    assert losses["loss_pseudo_l1"] == 0 < losses["loss_pseudo_class"]
    assert gradient(model, sum(losses.values())).isfinite().all()


def test_a_doubtful_query_is_neither_a_label_nor_background():
    scores = torch.tensor([[[0.1], [0.25], [0.4]]])
    boxes = torch.tensor([[[x, 0, x + 9, 9.0] for x in (0, 20, 40)]])
    labels = Thresholds(1, 0.3, 0.9, 0.5, 0, 1, doubtful=0.2).select(scores, boxes, 0.7)
    assert labels.boxes[labels.valid][:, 0].tolist() == [40]
    assert labels.ignores(boxes).tolist() == [[False, True, False]]
