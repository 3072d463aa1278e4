"""The input size and the detector's limits follow the data."""

import numpy as np
import pytest
from helpers import ROOT, edit_json, write_coco
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from daod import DaodError, load_config
from daod.data import Domains
from daod.data.cropping import CropAroundObjects
from daod.data.dataset import DatasetBuilder
from daod.data.loader import TestView as ViewAtTest
from daod.data.views import ViewSettings
from daod.engine.fitting import fitted_to_data
from daod.engine.run import build_trainer


def labelled(*groups, name="set", objects=1):
    """Each group is a number of images, their height and width, and the side of their objects."""
    builder = DatasetBuilder(name, "test")
    for count, (height, width), side in groups:
        for number in range(count):
            image = builder.add_image(f"{width}_{number}.jpg", height, width)
            for _ in range(objects):
                builder.add_box(image, builder.add_class("thing"), (0, 0, side, side))
    return builder.build()


def fitted(source, config="quick/rcnn", overrides=()):
    cfg = load_config(ROOT / f"configs/{config}.yaml", ["MODEL.DEVICE", "cpu", *overrides])
    return fitted_to_data(cfg, Domains(["thing"], [source], [], []), None)


def scale_at_test(cfg, size):
    return ViewAtTest(cfg)(np.zeros((*size, 3), np.uint8))["image"].shape[1] / size[0]


def test_ordinary_images_and_objects_that_are_small_anyway_keep_the_configs_size():
    for source in (labelled((9, (1080, 1920), 60)), labelled((9, (360, 640), 4))):
        cfg = fitted(source)
        assert (cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.CROP.ENABLED) == (360, False)


def test_huge_images_are_tested_large_and_trained_in_crops():
    cfg = fitted(labelled((9, (3000, 4000), 24)))
    assert scale_at_test(cfg, (3000, 4000)) * 24 == pytest.approx(12)
    assert tuple(cfg.INPUT.CROP.MIN_SIZES) == (cfg.INPUT.MIN_SIZE_TEST,)
    assert np.prod(cfg.INPUT.CROP.SIZE) < 360 * 640


@pytest.mark.parametrize(
    ("size", "side", "seen"),
    [((1080, 1920), 54, 28), ((1440, 2560), 18, 18), ((2160, 3840), 40, 24), ((6000, 8000), 30, 16)],
)
def test_the_default_recipes_objects_outgrow_a_patch(size, side, seen):
    cfg = fitted(labelled((9, size, side)), "quick/default")
    assert scale_at_test(cfg, size) * side == pytest.approx(seen, abs=0.1)
    assert ViewSettings.from_config(cfg, "source").test_size[0] == cfg.INPUT.MIN_SIZE_TEST


def test_a_small_target_is_not_blown_up_to_the_size_of_a_large_source():
    cfg = load_config(ROOT / "configs/quick/default.yaml", ["MODEL.DEVICE", "cpu"])
    domains = Domains(["thing"], [labelled((9, (2160, 3840), 30))], [labelled((9, (360, 640), 30))], [])
    assert scale_at_test(fitted_to_data(cfg, domains, None), (360, 640)) == 1


def test_a_panoramas_long_side_does_not_shrink_its_objects():
    assert scale_at_test(fitted(labelled((9, (400, 8000), 30))), (400, 8000)) * 30 >= 12


def test_small_images_beside_huge_ones_keep_their_size():
    cfg = fitted(labelled((20, (360, 640), 40), (1, (3000, 4000), 20)))
    assert scale_at_test(cfg, (360, 640)) == scale_at_test(cfg, (3000, 4000)) == 1
    assert cfg.INPUT.CROP.ENABLED and cfg.TEST.IMS_PER_BATCH == 1


@pytest.mark.parametrize(("config", "size"), [("quick/rcnn", (8000, 9000)), ("quick/mrt", (3000, 4000))])
def test_a_size_beyond_the_means_is_refused_with_the_images(config, size):
    with pytest.raises(DaodError, match=rf"2 labelled image.*: {size[1]}_0.jpg, {size[1]}_1.jpg\. .*tiles"):
        fitted(labelled((5, (360, 640), 40), (2, size, 10)), config)


def test_a_given_size_stays_and_the_images_are_named(caplog):
    cfg = fitted(labelled((2, (3000, 4000), 20)), overrides=["INPUT.MIN_SIZE_TEST", 300])
    assert cfg.INPUT.MIN_SIZE_TEST == 300 and "4000_1.jpg" in caplog.text


def test_limits_rise_for_full_images_but_not_for_a_benchmark_or_a_given_key():
    full = (1, (360, 640), 20)
    cfg = fitted(labelled(full, objects=450), "quick/mrt")
    limits = [value for key, value in cfg.MODEL.RPN.items() if "TOPK" in key]
    assert min(*limits, cfg.TEST.DETECTIONS_PER_IMAGE, cfg.MODEL.DETR.NUM_QUERIES) > 450
    assert fitted(labelled(full, objects=450)).MODEL.RPN.POST_NMS_TOPK_TRAIN > 450
    assert fitted(labelled(full, objects=450, name="daod_sim10k")).TEST.DETECTIONS_PER_IMAGE == 100
    given_limit = fitted(labelled(full, objects=450), overrides=["TEST.DETECTIONS_PER_IMAGE", 7])
    assert given_limit.TEST.DETECTIONS_PER_IMAGE == 7


@given(st.integers(0, 990), st.integers(0, 190), st.integers(0, 99))
def test_most_crops_hold_a_whole_object(x, y, seed):
    np.random.seed(seed)
    image, box = np.zeros((200, 1000, 3), np.uint8), np.array([[x, y, x + 10, y + 10]], float)
    crops = [CropAroundObjects((300, 64)).get_transform(image, box) for _ in range(40)]
    assert {crop.apply_image(image).shape for crop in crops} == {(200, 64, 3)}
    moved = np.concatenate([crop.apply_box(box) for crop in crops])
    assert ((moved >= 0) & (moved <= [64, 200, 64, 200])).all(1).sum() > 20


def test_a_run_on_huge_images_sees_its_objects_and_resumes(tmp_path):
    source = write_coco(tmp_path / "source", count=2)
    for file in (tmp_path / "source").iterdir():
        canvas = Image.new("RGB", (2400, 1800))
        canvas.paste(Image.open(file))
        canvas.save(file)
    edit_json(source, lambda content: [image.update(height=1800, width=2400) for image in content["images"]])
    settings = ["DATASETS.TRAIN", str(source), "OUTPUT_DIR", str(tmp_path / "run"), "MODEL.DEVICE", "cpu"]
    settings += ["MODEL.WEIGHTS", "", "MODEL.RESNETS.NORM", "GN", "TEST.REPORT", False, "TEACHER.BURN_IN", 1]
    settings += ["SOLVER.MAX_ITER", 1, "SOLVER.WARMUP_ITERS", 0, "SOLVER.AMP.ENABLED", False]
    settings += ["SOLVER.IMS_PER_BATCH", 3]
    cfg = load_config(ROOT / "configs/quick/rcnn_source_only.yaml", settings)
    trainer = build_trainer(cfg)
    trainer.train()
    batch = trainer.inputs[0].source
    boxes = batch.labels.boxes[batch.labels.valid]
    assert max(batch.images.shape) < 640 and (boxes[:, 2:] - boxes[:, :2]).max() >= 10
    assert build_trainer(cfg, resume=True).cfg.dump() == trainer.cfg.dump()
