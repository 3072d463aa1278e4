"""`daod adapt` from a trained model, with or without its source, and with a few target labels."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import get_cfg
from detectron2.data import MetadataCatalog
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model
from helpers import OFFLINE, assert_identical, tiny_config, tiny_dense, tiny_mrt, write_coco
from PIL import Image
from torchvision.transforms.functional import pil_to_tensor

import daod
from daod import DaodError, Predictor, load_config
from daod.cli import main
from daod.engine import train

SHORT = ["MODEL.DEVICE", "cpu", "SOLVER.MAX_ITER", "4", "SOLVER.AMP.ENABLED", "False"]
SHORT += ["SELF_TRAINING.PSEUDO_THRESHOLD", "0"]


def stages_of(folder):
    return [name for name, _ in json.loads(Path(folder, "report/run.json").read_text())["stages"]]


@pytest.mark.parametrize("base", [tiny_dense, tiny_config, tiny_mrt])
def test_a_model_adapts_without_its_source_and_resumes_without_its_file(
    run_config, datasets, tmp_path, base, capsys
):
    first = run_config({"SOLVER.MAX_ITER": 1}, base=base)
    train(first)
    model = Path(first.OUTPUT_DIR, "model_final.pth")
    start = torch.load(model)
    output = tmp_path / "adapted"
    command = ["adapt", "--model", str(model), "--target", *datasets["DATASETS.TARGET"]]
    command += ["--val", *datasets["DATASETS.TEST"], "--output", str(output), *SHORT]
    main(command)
    assert "none; the classes are red, green, blue" in capsys.readouterr().out
    adapted = torch.load(output / "model_final.pth")
    assert adapted["source_statistics"] == start["source_statistics"]
    assert any(not tensor.equal(adapted["model"][key]) for key, tensor in start["model"].items())
    assert "AP50" in (output / "report/before.json").read_text()

    model.unlink()
    (output / "checkpoint_0000004.pth").unlink()
    main(command)
    assert_identical(torch.load(output / "model_final.pth")["model"], adapted["model"])


@pytest.mark.parametrize("base", [tiny_dense, tiny_config, tiny_mrt])
def test_with_its_source_a_model_needs_no_burn_in(run_config, datasets, tmp_path, base):
    first = run_config({"SOLVER.MAX_ITER": 1}, base=base)
    train(first)
    sets = datasets["DATASETS.TRAIN"], datasets["DATASETS.TARGET"]
    model = Path(first.OUTPUT_DIR, "model_final.pth")
    result = daod.adapt(*sets, tmp_path / "out", model=model, overrides=[*SHORT, "TEACHER.SCORE_IMAGES", 2])
    assert result.model.exists() and result.report.exists() and not result.scores
    assert not {"source-only", "burn-in"} & set(stages_of(tmp_path / "out"))


def test_a_new_class_is_learnt_from_the_source_first(run_config, datasets, tmp_path):
    first = run_config({"SOLVER.MAX_ITER": 1, "DATASETS.CLASSES": ["red"]}, base=tiny_dense)
    train(first)
    sets = datasets["DATASETS.TRAIN"], datasets["DATASETS.TARGET"]
    model = Path(first.OUTPUT_DIR, "model_final.pth")
    settings = [*SHORT, "TEACHER.SCORE_IMAGES", 0, "TEST.REPORT", False]
    for _ in range(2):  # the second resumes
        daod.adapt(*sets, tmp_path / "out", model=model, classes="red,blue", overrides=settings)
        assert load_config(tmp_path / "out/config.yaml").TEACHER.BURN_IN > 0


@pytest.fixture
def stock_run(tmp_path):
    """A folder as Detectron2's trainer leaves it, with settings that the weights do not tell."""
    cfg = get_cfg()
    cfg.merge_from_list(["MODEL.DEVICE", "cpu", "MODEL.RESNETS.DEPTH", 18, "MODEL.RESNETS.NORM", "GN"])
    cfg.merge_from_list(["MODEL.RESNETS.RES2_OUT_CHANNELS", 64, "MODEL.RESNETS.OUT_FEATURES", ["res3"]])
    cfg.merge_from_list(["MODEL.RPN.IN_FEATURES", ["res3"], "MODEL.ROI_HEADS.IN_FEATURES", ["res3"]])
    cfg.merge_from_list(["MODEL.ROI_HEADS.NAME", "StandardROIHeads", "MODEL.ROI_HEADS.NUM_CLASSES", 2])
    cfg.merge_from_list(["MODEL.ROI_BOX_HEAD.NAME", "FastRCNNConvFCHead", "MODEL.ROI_BOX_HEAD.NUM_FC", 1])
    cfg.merge_from_list(["MODEL.ROI_BOX_HEAD.FC_DIM", 16, "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION", 3])
    cfg.merge_from_list(["MODEL.ANCHOR_GENERATOR.SIZES", [[11, 23]], "MODEL.PIXEL_STD", [50.0, 60.0, 70.0]])
    cfg.merge_from_list(["INPUT.MIN_SIZE_TEST", 48, "INPUT.MIN_SIZE_TRAIN", (48,)])
    cfg.merge_from_list(["MODEL.RPN.POST_NMS_TOPK_TEST", 20, "TEST.DETECTIONS_PER_IMAGE", 5])
    cfg.MODEL.WEIGHTS = "detectron2://ImageNetPretrained/MSRA/R-50.pkl"  # where that run started
    folder = tmp_path / "stock"
    folder.mkdir()
    torch.manual_seed(0)
    DetectionCheckpointer(build_model(cfg), str(folder)).save("model_final", iteration=9)
    (folder / "config.yaml").write_text(cfg.dump() + "A_LATER_RELEASES_KEY: 1\n")
    cfg.MODEL.WEIGHTS = str(folder / "model_final.pth")
    return folder, cfg


@pytest.mark.parametrize("given", ["model_final.pth", "config.yaml"])
def test_detectron2s_own_model_keeps_its_detections(stock_run, datasets, tmp_path, given):
    folder, cfg = stock_run
    still = [*SHORT, "SOLVER.BASE_LR", 0, "TEST.REPORT", False]
    (target,) = datasets["DATASETS.TARGET"]
    result = daod.adapt(
        model=folder / given, target=target, output=tmp_path / "out", classes="van,bus", overrides=still
    )
    image = next(Path(target).glob("*.png"))
    bgr = pil_to_tensor(Image.open(image)).flip(0).permute(1, 2, 0).numpy()
    wanted = DefaultPredictor(cfg)(bgr)["instances"]
    found = Predictor(result.model, threshold=0.05)(image)
    assert found.names == [["van", "bus"][kind] for kind in wanted.pred_classes] != []
    assert found.boxes == pytest.approx(wanted.pred_boxes.tensor.numpy(), abs=0.01)


def test_what_a_detectron2_model_lacks_is_named(stock_run, datasets, tmp_path):
    folder, cfg = stock_run
    arguments = {"target": datasets["DATASETS.TARGET"], "output": tmp_path / "out", "overrides": SHORT}
    with pytest.raises(DaodError, match="Give all 2 in the model's order"):
        daod.adapt(model=folder / "model_final.pth", **arguments)
    shutil.copy(folder / "model_final.pth", tmp_path / "alone.pth")
    with pytest.raises(DaodError, match=r"beside it as alone\.yaml"):
        daod.adapt(model=tmp_path / "alone.pth", **arguments)
    with pytest.raises(DaodError, match="--method soccer needs a --source"):
        daod.adapt(model=tmp_path / "alone.pth", method="soccer", **arguments)

    MetadataCatalog.get("a_known_set").thing_classes = ["van", "bus"]
    cfg.DATASETS.TRAIN = ("a_known_set",)
    (tmp_path / "known.yaml").write_text(cfg.dump())
    result = daod.adapt(model=tmp_path / "known.yaml", classes="bus", **arguments)
    assert Predictor(result.model).classes == ["bus"]


def test_target_labels_are_trained_on_but_never_scored(datasets, tmp_path, tiny_dinov2):
    few = write_coco(tmp_path / "few", 2, seed=9, categories={1: "Navy", 2: "red"})
    sets = datasets["DATASETS.TRAIN"], datasets["DATASETS.TARGET"]
    names = {"target_labels": few, "rename": {"navy": "blue"}, "classes": ["blue", "red"]}
    tiny = [*OFFLINE, "TEST.REPORT", False]
    daod.adapt(*sets, tmp_path / "rcnn", method="rcnn", overrides=tiny, **names)
    assert str(few) in load_config(tmp_path / "rcnn/config.yaml").DATASETS.TRAIN

    tiny[1] = tiny_dinov2
    tiny += ["INPUT.VIEWS.SIZE", 42]
    with_labels = daod.adapt(*sets, tmp_path / "with", overrides=tiny, **names)
    without = daod.adapt(*sets, tmp_path / "without", overrides=tiny, classes=["blue", "red"])
    first, second = (torch.load(run.model) for run in (with_labels, without))
    assert first["classes"] == ["blue", "red"]
    assert not first["model"]["head.cls_score.weight"].equal(second["model"]["head.cls_score.weight"])
    with pytest.raises(DaodError, match="labelled training data"):
        daod.evaluate(with_labels.model, few)
