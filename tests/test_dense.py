"""The dense detector, its optimiser, and its views."""

from dataclasses import replace
from math import log

import numpy as np
import pytest
import torch
from helpers import assert_identical, finished, random_batch, tiny_config, tiny_dense, write_coco
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageColor

from daod.data import load_domains
from daod.data.scenes import IGNORED, Scene
from daod.data.views import ViewStream
from daod.engine.muon import Muon
from daod.evaluation.detections import labelled_with
from daod.methods import build_method
from daod.methods.soft_labels import softened, with_earlier_boxes
from daod.modeling.dense.head import DenseOutputs
from daod.modeling.dense.losses import assign, dense_losses
from daod.structures import Labels


def outputs_with(boxes, score):
    """A grid of one row, with a stride of 7."""
    logits = torch.full((1, len(boxes), 1), score).logit()
    return DenseOutputs(logits, torch.tensor([boxes], dtype=torch.float32), 1, len(boxes), 7)


def labels_of(*boxes):
    return Labels.pad([torch.tensor(boxes, dtype=torch.float32)], [torch.zeros(len(boxes))])


def test_the_losses_by_hand():
    """Of five candidates, one fits, one overlaps by half and three miss. The sixth cell is background."""
    outputs = outputs_with([[0, 0, 10, 10], [0, 0, 20, 10]] + [[20, 0, 30, 10]] * 4, score=0.2)
    entropy, misfit = dense_losses(outputs, labels_of([0, 0, 10, 10]))
    targets = 1 + 0.5 + 3 * 0.1
    assert entropy.item() == pytest.approx(-targets * log(0.2) - (6 - targets) * log(0.8))
    assert misfit.item() == pytest.approx(0.5 + 3 * (1 + 1 / 3))


def test_a_doubtful_label_is_taught_as_doubtful():
    outputs = outputs_with([[0, 0, 10, 10]] * 5, score=0.2)
    labels = labels_of([0, 0, 10, 10])
    entropy, _ = dense_losses(outputs, replace(labels, scores=0.25 * labels.valid))
    assert entropy.item() == pytest.approx(-5 * (0.25 * log(0.2) + 0.75 * log(0.8)))


def test_scores_rise_from_the_threshold_to_the_sure_score():
    detections = torch.zeros(4, 7)
    detections[:, 2] = torch.tensor([0.05, 0.2, 0.4, 0.9])
    assert softened(detections, 0.1, 0.5)[:, 2].tolist() == pytest.approx([0.25, 0.75, 1])
    assert softened(detections, 0.3, 0.3)[:, 2].tolist() == [1, 1]


def test_a_new_label_keeps_its_earlier_box_unless_it_corrects_it():
    earlier = torch.tensor([[0, 0, 0.9, 0, 0, 10, 10], [1, 0, 0.9, 0, 0, 20, 10]])
    shrunken = [0, 0, 9, 9]
    labels = torch.tensor([[image, kind, 0.5, *shrunken] for image, kind in ((0, 0), (0, 1), (1, 0), (2, 0))])
    kept = with_earlier_boxes(labels, earlier)
    assert kept[:, 3:].tolist() == [[0, 0, 10, 10], shrunken, shrunken, shrunken]
    assert kept[:, :3].equal(labels[:, :3])


def test_a_contested_cell_goes_to_the_label_that_its_box_fits():
    near, far = [0, 0, 4, 4], [3, 0, 7, 4]
    assignment = assign(outputs_with([near, far, [2, 0, 6, 4]], 0.2), labels_of(near, far))
    cells = [sorted(assignment.cells[0, n][assignment.positive[0, n]].tolist()) for n in range(2)]
    assert cells == [[0], [1, 2]]


def test_a_step_stays_on_its_device(monkeypatch):
    monkeypatch.setattr(
        "daod.modeling.dense.detector.padded_nms", lambda *rows: (rows[2][:, :6], rows[3][:, :6])
    )
    detector = build_method(tiny_dense({"MODEL.DEVICE": "meta"})).detector
    batch = random_batch([2, 0], size=(56, 70)).to(torch.device("meta"))
    sum(detector.losses(batch).values()).backward()
    assert all(parameter.grad.is_meta for parameter in detector.head.parameters())
    assert detector.detections(batch.images, batch.sizes).boxes.shape == (2, 6, 4)


def test_it_learns_on_a_resnet_with_a_pyramid(run_config, datasets):
    settings = {
        "MODEL.META_ARCHITECTURE": "DenseDetector",
        "MODEL.DENSE.WIDTH": 16,
        "MODEL.DENSE.FINE_WIDTH": 16,
        "SOLVER.OPTIMIZER": "Muon",
        "SOLVER.BASE_LR": 0.01,
        "SOLVER.MAX_ITER": 150,
        "TEACHER.EMA": 0.5,
        "DATASETS.TEST": datasets["DATASETS.TRAIN"],
    }
    trainer = finished(run_config(settings, base=tiny_config))
    assert trainer.scores["teacher"]["source"].metrics["AP50"] > 70


@pytest.mark.parametrize("shape", [(24, 40), (40, 24)])
def test_muon_steps_as_pytorchs_muon_and_adamw_do(shape):
    ours, theirs = ([torch.full(shape, 0.5), torch.ones(5)] for _ in range(2))
    settings = {"lr": 0.01, "weight_decay": 0.2}
    groups = [{"params": ours[:1], "hidden": True}, {"params": ours[1:], "hidden": False}]
    optimisers = [
        Muon(groups, **settings),
        torch.optim.Muon(theirs[:1], **settings, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(theirs[1:], **settings),
    ]
    for _ in range(3):
        for own, other in zip(ours, theirs, strict=True):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    assert (ours[0] - 0.5).abs().mean() > 0.003
    torch.testing.assert_close(ours, theirs, atol=4e-4, rtol=0)


@pytest.fixture(scope="module")
def domains(tmp_path_factory):
    folder = tmp_path_factory.mktemp("views")
    source = write_coco(folder / "source", sizes=((48, 64), (90, 200)))
    return load_domains(tiny_dense({"DATASETS.TRAIN": (str(source),), "DATASETS.TARGET": (str(source),)}))


def views(domains, overrides):
    plain = {f"INPUT.SOURCE_AUG.{name}_PROB": 0 for name in ("JITTER", "GREY", "BLUR", "TARGET_STYLE")}
    return ViewStream(tiny_dense(plain | overrides), "source", domains.source, domains.target)


@given(st.integers(0, 10**6), st.sampled_from(["horizontal", "vertical"]))
def test_a_views_boxes_follow_their_pixels(domains, position, flip):
    settings = {"INPUT.VIEWS.SOURCE_COUNT": 0, "INPUT.VIEWS.NEIGHBOUR_PROB": 0, "INPUT.RANDOM_FLIP": flip}
    view = views(domains, settings).example(position)
    assert view.image.shape == (56, 56, 3)
    for box, kind in zip(view.boxes, view.classes, strict=True):
        x0, y0, x1, y1 = np.append(np.ceil(box[:2] + 1), np.floor(box[2:] - 1)).astype(int)
        colour = ImageColor.getrgb(domains.classes[kind])
        assert np.abs(view.image[y0:y1, x0:x1].astype(int) - colour).max(initial=0) < 10


def test_pasted_neighbours_are_labelled_with_their_own_class(domains):
    counts = []
    for probability in (0, 1):
        settings = {"INPUT.VIEWS.NEIGHBOUR_PROB": probability, "INPUT.VIEWS.SHRINK_PROB": 0}
        stream = views(domains, settings | {"INPUT.VIEWS.SOURCE_COUNT": 0})
        own_colour = [
            np.abs(view.image[int(y), int(x)].astype(int) - ImageColor.getrgb(domains.classes[kind])).max()
            < 40
            for view in map(stream.example, range(60))
            for (x, y), kind in zip((view.boxes[:, :2] + view.boxes[:, 2:]) / 2, view.classes, strict=True)
        ]
        assert np.mean(own_colour) > 0.9
        counts.append(len(own_colour))
    assert counts[1] > 1.2 * counts[0]


def test_objects_that_a_view_cuts_off_become_regions_to_ignore():
    boxes = np.array([[0.0, 0, 10, 10], [18, 0, 28, 10], [40, 0, 50, 10]])
    tiled = Scene(np.zeros((30, 20, 3), np.uint8), boxes, np.array([0, 1, 2]), np.ones(3)).tiled(25)
    assert tiled.boxes.tolist() == [[0, 0, 10, 10], [18, 0, 20, 10], [20, 0, 25, 10]]
    assert tiled.classes.tolist() == [0, IGNORED, 0]


def test_a_models_scores_follow_their_boxes_through_views_and_the_cache(domains):
    (true,) = domains.source
    scores = np.array([0.2, 0.6, 1.0])
    rows = np.column_stack([true.box_images, true.box_classes, scores[true.box_classes], true.boxes])
    stream = ViewStream(
        tiny_dense({"INPUT.VIEWS.NEIGHBOUR_PROB": 0}), "target", [labelled_with(true, rows, true.classes)], []
    )
    examples = [stream.example(position) for position in range(6)]
    assert any(len(view.classes) for view in examples)
    for view in examples:
        assert view.scores.tolist() == scores[view.classes].tolist()


def test_views_recur_and_the_cache_changes_nothing(domains):
    styled = {"INPUT.SOURCE_AUG.TARGET_STYLE_PROB": 0.5}
    runs = [
        [views(domains, styled | {"DATALOADER.CACHE_GIB": gib}).example(position) for position in range(12)]
        for gib in (0, 1, 1)
    ]
    for run in runs[1:]:
        assert_identical(*([(view.image, view.boxes, view.key) for view in own] for own in (runs[0], run)))
    sums = [int(view.image.sum()) for view in runs[0]]
    assert len(set(sums)) == 6 and sorted(sums[:6]) == sorted(sums[6:]) and sums[:6] != sums[6:]
