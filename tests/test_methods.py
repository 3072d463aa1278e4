"""Methods on any detector, named streams, and labels with scores and regions to ignore."""

import importlib.util
from dataclasses import replace
from math import log
from pathlib import Path

import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.modeling import META_ARCH_REGISTRY, build_model
from detectron2.structures import Boxes, pairwise_ioa
from detectron2.utils.events import EventStorage
from helpers import (
    ROOT,
    assert_identical,
    edit_json,
    every_method,
    finished,
    random_batch,
    random_boxes,
    tiny_config,
    tiny_dense,
    tiny_mrt,
    write_coco,
)
from hypothesis import given
from hypothesis import strategies as st

from daod import DaodError, load_config
from daod.methods import Method, Stage, build_method
from daod.modeling.detr.criterion import Predictions, SetCriterion
from daod.modeling.stock import as_examples
from daod.structures import Labels

example = importlib.util.spec_from_file_location("extension", ROOT / "examples/extension.py")
example.loader.exec_module(importlib.util.module_from_spec(example))

RETINANET = {"MODEL.RETINANET.IN_FEATURES": ["p2", "p3"], "MODEL.RETINANET.SCORE_THRESH_TEST": 0.0}
DETECTORS = {
    "PaddedRCNN": (tiny_config, {}),
    "DeformableDETR": (tiny_mrt, {}),
    "DenseDetector": (tiny_dense, {"INPUT.VIEWS.ENABLED": False, "INPUT.SOURCE_AUG.TARGET_STYLE_PROB": 0}),
}


@META_ARCH_REGISTRY.register()
class StreamSum(Method):
    """Trains on each of its streams."""

    streams = ("source",)

    def plan(self, steps, burn_in):
        return [Stage("all", 0, self.streams)]

    def losses(self, inputs):
        return {name: sum(self.detector.losses(batch).values()) for name, batch in inputs.batches.items()}


@pytest.mark.parametrize("detector", [*DETECTORS, "RetinaNet"])
def test_the_examples_mean_teacher_runs_on_any_detector(run_config, detector):
    base, settings = DETECTORS.get(detector, (tiny_config, RETINANET))
    names = {"MODEL.META_ARCHITECTURE": "MeanTeacher", "MODEL.DETECTOR": detector}
    cfg = run_config(settings | names | {"TEACHER.BURN_IN": 0.5, "SOLVER.MAX_ITER": 4}, base=base)
    trainer = finished(cfg, before_train=lambda trainer: setattr(trainer.teacher, "usual_threshold", 0.001))
    assert [loss > 0 for loss, _ in trainer.storage.history("loss_target").values()] == [0, 0, 1, 1]
    assert trainer.inputs[0].target.labels.valid.any()
    saved = load_config(Path(cfg.OUTPUT_DIR, "model_final.yaml"))
    assert detector.replace("Padded", "Generalized") == saved.MODEL.META_ARCHITECTURE


@pytest.mark.parametrize(
    ("method", "detector", "message"),
    [
        ("SOCCER", "DeformableDETR", "SOCCER cannot train DeformableDETR: .* must be PaddedRCNN"),
        ("MRT", "RetinaNet", "MRT cannot train RetinaNet: .* must be DeformableDETR"),
        ("ALDI", "SOCCER", "the registered detectors are"),
        ("PaddedRCNN", "DeformableDETR", "PaddedRCNN is a detector itself"),
    ],
)
def test_a_method_says_which_detector_it_needs(method, detector, message):
    with pytest.raises(DaodError, match=message):
        build_method(tiny_config({"MODEL.META_ARCHITECTURE": method, "MODEL.DETECTOR": detector}))


@every_method
def test_detectron2s_checkpointer_loads_a_model_file_into_its_method(run_config, base):
    trainer = finished(run_config({"SOLVER.MAX_ITER": 1}, base=base))
    method = build_model(trainer.cfg)
    DetectionCheckpointer(method).load(f"{trainer.cfg.OUTPUT_DIR}/model_final.pth")
    assert_identical(method.detector.state_dict(), trainer.teacher.state_dict())


def test_a_run_can_have_a_third_stream_and_no_source(run_config, tmp_path, monkeypatch):
    def trained_on(streams, settings):
        monkeypatch.setattr(StreamSum, "streams", streams)
        return finished(run_config(settings))

    few = write_coco(tmp_path / "few", count=3, seed=7)
    edit_json(few, lambda content: content.update(annotations=content["annotations"][::2]))
    third = {"MODEL.META_ARCHITECTURE": "StreamSum", "DATASETS.STREAMS": [["few", str(few)]]}
    first = trained_on(("source", "few"), third | {"SOLVER.TARGET_IMS_PER_BATCH": 3})
    counts = {name: batch.labels.valid.sum(1).tolist() for name, batch in first.inputs[0].batches.items()}
    assert counts == {"source": [2, 2], "few": [1, 1, 1]}

    no_source = {"DATASETS.TRAIN": (), "MODEL.WEIGHTS": f"{first.cfg.OUTPUT_DIR}/model_final.pth"}
    extras = {"TEST.REPORT": True, "VIS_PERIOD": 2, "TEACHER.SCORE_IMAGES": 2}
    second = trained_on(("few", "target"), third | no_source | extras)
    assert list(second.inputs[0].batches) == ["few", "target"]
    assert second.source_statistics == first.source_statistics != {}

    for streams, settings, message in (
        (("source",), third | no_source, "DATASETS.TRAIN is empty"),
        (("source",), third, "names 'few', but StreamSum uses only source"),
        (("few", "other"), third, "has no 'other'"),
    ):
        with pytest.raises(DaodError, match=message):
            trained_on(streams, settings)


@given(st.integers(0, 10**6), st.integers(1, 20))
def test_a_box_is_ignored_where_a_region_covers_most_of_it(seed, regions):
    labels = replace(random_batch([1, 1], seed).labels, ignored=random_boxes(2, regions))
    boxes = random_boxes(50)
    for image in range(2):
        expected = pairwise_ioa(Boxes(labels.ignored[image]), Boxes(boxes)).amax(0) > 0.5
        assert torch.equal(labels.ignores(boxes)[image], expected)


def test_doubtful_labels_become_regions_and_survive_joining():
    labels = replace(random_batch([3]).labels, scores=torch.tensor([[0.9, 0.6, 0.3, 0, 0, 0, 0, 0]]))
    sure = labels.ignoring(labels.scores < 0.5)
    joined = Labels.cat([random_batch([1], seed=1).labels, sure])
    assert joined.weights[:, :3].tolist() == [[1, 0, 0], pytest.approx([0.9, 0.6, 0])]
    assert joined.ignores(labels.boxes[0, 2:3]).tolist() == [[False], [True]]


def losses_with(detector, batch, **changes):
    with EventStorage():
        return detector.losses(replace(batch, labels=replace(batch.labels, **changes)))


@pytest.mark.parametrize("name", DETECTORS)
def test_each_detector_weighs_labels_and_teaches_no_background_in_ignored_regions(name):
    base, settings = DETECTORS[name]
    detector = build_method(base(settings | {"MODEL.META_ARCHITECTURE": name})).detector
    batch = random_batch([2, 3], size=(56, 56))
    full, halved = (losses_with(detector, batch, scores=batch.labels.valid * share) for share in (1.0, 0.5))
    torch.testing.assert_close(full, losses_with(detector, batch))
    for loss in full:
        if "cl" in loss:
            assert full[loss] / 2 < halved[loss] < full[loss]
        else:
            torch.testing.assert_close(halved[loss], full[loss] / 2)

    empty = random_batch([0, 0], size=(56, 56))
    everywhere = torch.tensor([-99.0, -99, 199, 199]).expand(2, 1, 4)
    assert sum(losses_with(detector, empty, ignored=everywhere).values()) == 0
    assert_identical(losses_with(detector, empty, ignored=everywhere * 0), losses_with(detector, empty))
    assert all(loss > 0 for loss in losses_with(detector, batch, ignored=everywhere).values())


def test_detrs_weighted_loss_by_hand():
    """One query is in a crowd, one is matched to a label of score 0.5, and one is background."""
    logits = torch.tensor([0.9, 0.6, 0.2]).logit().view(1, 1, 3, 1)
    boxes = torch.tensor([[0.8, 0.8, 0.1, 0.1], [0.2, 0.2, 0.2, 0.2], [0.5, 0.5, 0.1, 0.1]]).view(1, 1, 3, 4)
    labels = Labels.pad([torch.tensor([[10.0, 10, 30, 30]])], [torch.tensor([0])], 1)
    labels = replace(labels, scores=torch.tensor([[0.5]]), ignored=torch.tensor([[[70.0, 70, 100, 100]]]))
    losses = SetCriterion(2, 5, 2)(Predictions(logits, boxes), labels, torch.tensor([[100, 100]]))
    assert losses.focal.item() == pytest.approx(-0.5 * 0.25 * 0.4**2 * log(0.6) - 0.75 * 0.2**2 * log(0.8))


def test_a_stock_detector_sees_no_crowd_but_the_objects_in_it():
    batch = random_batch([1])
    batch.labels.boxes[0, 0] = torch.tensor([5, 5, 10, 10])
    crowded = replace(batch, labels=replace(batch.labels, ignored=torch.tensor([[[0.0, 0, 20, 20]]])))
    expected = batch.images[0].clone()
    expected[:, :20, :20] = 128
    expected[:, 5:10, 5:10] = batch.images[0, :, 5:10, 5:10]
    assert_identical(as_examples(crowded, "RGB")[0]["image"], expected)


@every_method
def test_crowds_reach_every_methods_losses_as_regions(run_config, base, tmp_path):
    losses = []
    for kept in (True, False):
        source = write_coco(tmp_path / f"source_{kept}")
        crowds = [
            {"id": 99 + n, "image_id": 10 + n, "category_id": 1, "bbox": [0, 0, 64, 48], "iscrowd": 1}
            for n in range(6 * kept)
        ]
        edit_json(source, lambda content, crowds=crowds: content["annotations"].extend(crowds))
        settings = {"DATASETS.TRAIN": (str(source),), "SOLVER.MAX_ITER": 1, "MRT.STAGES.EPOCHS": (0, 0, 1)}
        trainer = finished(run_config(settings, base=base))
        assert trainer.inputs[0].source.labels.valid.sum() == 4
        losses.append(trainer.storage.latest()["loss_class" if base is tiny_mrt else "loss_rpn_cls"][0])
    assert losses[0] < losses[1]
