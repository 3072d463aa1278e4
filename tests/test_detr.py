import itertools
from math import log
from pathlib import Path

import pytest
import torch
from detectron2.engine import DefaultPredictor
from helpers import finished, gradient, random_batch, random_boxes, step_inputs, tiny_mrt
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import generalized_box_iou

from daod import DaodError, load_config
from daod.config import validate
from daod.data.images import read_image
from daod.layers.assignment import assign
from daod.layers.boxes import generalised_iou
from daod.methods import Stage, build_method
from daod.modeling.detr.criterion import Predictions, SetCriterion, SetLosses
from daod.modeling.detr.pyramid import Pyramid
from daod.modeling.detr.refinement import FirstStage
from daod.modeling.detr.transformer import DeformableAttention, LayerSizes
from daod.structures import Labels

PLAIN = {"MODEL.META_ARCHITECTURE": "DeformableDETR"}


@given(st.integers(0, 10**6))
def test_assignment_is_the_cheapest_and_giou_is_torchvisions(seed):
    torch.manual_seed(seed)
    costs, valid = torch.randn(2, 2, 4, 5), torch.rand(2, 4) < 0.6
    columns = assign(costs, valid)
    for layer, image in itertools.product(range(2), range(2)):
        rows, chosen = costs[layer, image, valid[image]], columns[layer, image, valid[image]].tolist()
        options = itertools.permutations(range(5), len(rows))
        assert chosen == list(min(options, key=lambda option: sum(map(lambda r, c: r[c], rows, option))))
    assert (columns[:, ~valid] == -1).all()
    first, second = random_boxes(4), random_boxes(3)
    torch.testing.assert_close(generalised_iou(first[:, None], second), generalized_box_iou(first, second))


def test_the_loss_by_hand():
    logits = torch.tensor([0.2, 0.6]).logit().view(1, 1, 2, 1)
    boxes = torch.tensor([[0.8, 0.8, 0.1, 0.1], [0.3, 0.2, 0.2, 0.2]]).view(1, 1, 2, 4)
    labels = Labels.pad([torch.tensor([[20.0, 10, 60, 30]])], [torch.tensor([0])])  # (0.2, 0.2, 0.2, 0.2)
    criterion = SetCriterion(2, 5, 2)
    losses = criterion(Predictions(logits, boxes), labels, torch.tensor([[100, 200]]))
    named = criterion.weighted(losses, slice(None), torch.tensor([4.0]))
    focal = -0.75 * 0.2**2 * log(0.8) - 0.25 * 0.4**2 * log(0.6)
    assert [loss.item() for loss in named.values()] == pytest.approx(
        [2 * focal / 4, 5 * 0.1 / 4, 2 * (2 / 3) / 4]
    )
    assert losses.queries[0, 0] == 1


@pytest.mark.parametrize("counts", [(0, 0), (20, 1)])
def test_no_boxes_more_boxes_than_queries_and_empty_boxes_are_finite(counts):
    model, batch = build_method(tiny_mrt(PLAIN)), random_batch(counts)
    batch.labels.boxes[0, 0] = 7
    assert gradient(model, sum(model(step_inputs(0, Stage("test", 0), batch)).values())).isfinite().all()


def test_the_initial_sampling_pattern():
    attention = (
        build_method(tiny_mrt(PLAIN | {"MODEL.DETR.NUM_HEADS": 8})).detector.decoder.layers[1].cross_attn
    )
    offsets = attention.sampling_offsets.bias.view(8, 3, 4, 2)
    torch.testing.assert_close(offsets[3, 1], torch.tensor([[-1.0, 1], [-2, 2], [-3, 3], [-4, 4]]))
    assert not attention.sampling_offsets.weight.any() and not attention.attention_weights.weight.any()


def test_it_trains_alone_on_an_fpn_and_loads_into_the_default_predictor(run_config, datasets):
    fpn = {"MODEL.BACKBONE.NAME": "build_two_level_fpn", "MODEL.DETR.IN_FEATURES": ("p3",)}
    trainer = finished(run_config(PLAIN | fpn | {"SOLVER.MAX_ITER": 20}, base=tiny_mrt))
    losses = [loss for loss, _ in trainer.storage.history("total_loss").values()]
    assert sum(losses[-3:]) < 0.9 * sum(losses[:3])
    rates = {group["lr"] for group in trainer.optimizer.param_groups}
    assert sorted(rates) == pytest.approx([4e-5, 4e-4])

    predictor = DefaultPredictor(load_config(Path(trainer.cfg.OUTPUT_DIR, "model_final.yaml")))
    image = read_image(trainer.domains.test[0].files[0])
    expected = trainer.teacher([{"image": torch.from_numpy(image).permute(2, 0, 1)}])[0]["instances"]
    assert trainer.cfg.INPUT.FORMAT == "RGB" and len(expected) == 6
    torch.testing.assert_close(
        predictor(image[..., ::-1])["instances"].pred_boxes.tensor, expected.pred_boxes.tensor
    )


REFINING = PLAIN | {"MODEL.DETR.BOX_REFINE": True}
TWO_STAGES = REFINING | {"MODEL.DETR.TWO_STAGE": True}


def test_a_step_without_labels_is_divided_by_the_floor():
    losses = SetLosses(torch.tensor([6.0]), torch.zeros(1), torch.zeros(1), None)
    criterion = SetCriterion(2, 5, 2, min_boxes=4)
    assert [criterion.weighted(losses, slice(None), torch.tensor([n]))["class"] for n in (1.0, 6.0)] == [3, 2]


def test_overlap_targets_and_the_first_stages_four_matches_by_hand():
    labels = Labels.pad([torch.tensor([[10.0, 10, 30, 30]])], [torch.tensor([0])])
    near, far = [0.25, 0.2, 0.2, 0.2], [0.8, 0.8, 0.1, 0.1]  # the first has an IoU of 0.6
    proposals = Predictions(torch.full((1, 1, 5, 1), 0.3).logit(), torch.tensor([[[near] * 4 + [far]]]))
    decoded = Predictions(torch.tensor([[[[0.2], [0.8]]]]).logit(), torch.tensor([[[far, near]]]), proposals)
    losses = SetCriterion(2, 5, 2, overlap_targets=True)(decoded, labels, torch.tensor([[100, 100]]))
    decoder = -log(0.8) - 0.6 * log(0.8) - 0.4 * log(0.2)
    first_stage = -(4 * (0.6 * log(0.3) + 0.4 * log(0.7)) + log(0.7)) / 4
    assert losses.focal.item() == pytest.approx((decoder + first_stage) / 2)
    assert [losses.l1.item(), losses.giou.item()] == pytest.approx([0.05, 0.4])
    assert losses.queries[0, 0] == 1


def test_a_reference_box_scales_the_offsets():
    attention = DeformableAttention(LayerSizes(width=8, feedforward=8, heads=4, levels=1, points=2))
    offsets = attention.sampling_offsets.bias.view(1, 1, -1)
    box, valid_ratios = torch.tensor([[[0.5, 0.4, 0.2, 0.4]]]), torch.tensor([[[0.5, 1.0]]])
    locations, _ = attention._samples(offsets, torch.zeros(1, 1, 8), box, valid_ratios, torch.ones(1, 1, 2))
    edges = torch.tensor([[0.6, 0.4], [0.5, 0.6], [0.4, 0.4], [0.5, 0.2]])
    torch.testing.assert_close(locations[0, 0, :, 0, 1], edges * valid_ratios[0])


def test_each_layer_corrects_the_box_before_it_and_gets_its_own_gradient():
    detector, batch = build_method(tiny_mrt(REFINING)).detector, random_batch([1])
    for head in detector.refinements:
        head[-1].bias.data = torch.tensor([1.0, 0, log(2), 0])  # half a width to the right, twice as wide
    first, second = detector.predict(batch.images, batch.sizes).boxes
    torch.testing.assert_close(first[..., 2:], torch.tensor([0.2, 0.1]).expand(1, 12, 2))
    torch.testing.assert_close(second - first, torch.tensor([0.1, 0, 0.2, 0]).expand(1, 12, 4))
    assert [gradient(head, second.sum()).any() for head in detector.refinements] == [False, True]


def test_the_first_stage_takes_distinct_cells_first_and_no_padding():
    boxes = torch.tensor([[[0.2, 0.2, 0.1, 0.1]] * 2 + [[0.6, 0.6, 0.1, 0.1]]])
    logits = torch.tensor([[2.0, 3.0, -1.0]])
    assert [FirstStage(4, 1, n)._choose(logits, boxes).tolist() for n in (2, 3)] == [[[1, 2]], [[1, 2, 0]]]

    pyramid = Pyramid.flatten([torch.randn(1, 4, 4, 4)], torch.tensor([[16, 16]]), (32, 32))
    queries, _ = FirstStage(4, 1, 4)(pyramid)
    expected = torch.tensor([[x, y, 1, 1] for x in (0.25, 0.75) for y in (0.25, 0.75)])
    torch.testing.assert_close(torch.tensor(sorted(queries.boxes[0].round(decimals=4).tolist())), expected)


@pytest.mark.parametrize("counts", [(0, 0), (40, 1)])
def test_two_stages_are_finite_with_no_labels_or_too_many(counts):
    model = build_method(tiny_mrt(TWO_STAGES | {"MODEL.DETR.CLASS_LOSS": "overlap"}))
    loss = sum(model(step_inputs(0, Stage("test", 0), random_batch(counts))).values())
    assert gradient(model, loss).isfinite().all() and gradient(model.detector.first_stage, loss).any()


def test_two_stages_need_refinement():
    with pytest.raises(DaodError, match=r"needs MODEL\.DETR\.BOX_REFINE"):
        validate(tiny_mrt({"MODEL.DETR.TWO_STAGE": True}))
