"""Compiled regions and CUDA graphs change the speed and nothing else."""

import contextlib
from collections import Counter
from functools import partial

import graph_emulation
import pytest
import torch
from detectron2.engine import HookBase
from detectron2.engine.hooks import CallbackHook
from helpers import (
    ROOT,
    every_method,
    finished,
    needs_gpu,
    snapshot,
    tiny_aldi,
    tiny_config,
    tiny_dense,
    tiny_mrt,
    write_coco,
)
from torch._dynamo.utils import counters

from daod import load_config
from daod.engine.acceleration import pays_to_compile
from daod.engine.run import build_trainer
from daod.layers.replay import Replays, first_uncapturable_class
from daod.methods import SOCCER, build_method
from daod.modeling import BatchPredictor
from daod.structures import Labels

# As on a GPU, where no view recurs and no feature is cached.
NEW_VIEWS = {"INPUT.VIEWS.SOURCE_COUNT": 0, "INPUT.VIEWS.TARGET_COUNT": 0}


def change(before, after):
    return torch.cat([(after[key] - before[key]).flatten().float() for key in before])


def updates(cfg):
    trainer = build_trainer(cfg)
    before = snapshot(trainer.student)
    trainer.train()
    return change(before, snapshot(trainer.student))


def test_mrts_compiled_regions_hold_our_operator_and_are_whole_and_few(run_config, tmp_path, monkeypatch):
    operators = Counter()

    def without_fusing(graph, example_inputs):  # tracing is under test
        for module in graph.modules():
            operators.update(str(node.target) for node in module.graph.nodes)
        return graph.forward

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=without_fusing))
    monkeypatch.delattr("daod.layers.deform_attn.grid_sample_attn")  # nor between the regions
    source = write_coco(tmp_path / "mixed", sizes=((48, 64), (70, 50), (60, 130), (55, 55)))
    settings = {
        "DATASETS.TRAIN": str(source),
        "DATASETS.TEST": (),
        "INPUT.MIN_SIZE_TRAIN": (40, 70, 100),
        "SOLVER.MAX_ITER": 24,
        "SOLVER.OPTIMIZER": "SGD",
    }
    counters.clear()
    graphs = Counter()

    def count(trainer):
        graphs[trainer.iter] = counters["stats"]["unique_graphs"]

    trainer = finished(run_config(settings | {"SOLVER.COMPILE": "always"}, base=tiny_mrt), after_step=count)
    assert not counters["graph_break"]
    assert operators["daod.ms_deform_attn"] >= 2  # in the student's encoder and in the teacher's
    assert not any("grid_sample" in operator for operator in operators)
    assert 0 < graphs[15] == graphs[23] <= 30  # the last stage change is at step 15
    torch.testing.assert_close(
        snapshot(trainer.student), snapshot(finished(run_config(settings, base=tiny_mrt)).student)
    )


def test_only_long_gpu_runs_are_compiled(monkeypatch):
    monkeypatch.setattr("daod.engine.acceleration.has_triton", lambda: True)
    full_size = {"INPUT.MIN_SIZE_TRAIN": 800, "MODEL.DEVICE": "cuda"}
    assert pays_to_compile(tiny_config(full_size), 60_000)
    assert not pays_to_compile(tiny_config(full_size), 200)
    for change in ({"MODEL.DEVICE": "cpu"}, {"SOLVER.COMPILE": "never"}):
        assert not pays_to_compile(tiny_config(full_size | change), 60_000)
    assert not pays_to_compile(
        load_config(ROOT / "configs/short/default.yaml", ["MODEL.DEVICE", "cuda"]), 3000
    )


def test_classes_from_elsewhere_are_replayed_only_if_they_say_so():
    class Ramp(SOCCER):
        pass

    class Vouched(HookBase):
        replayable = True

    class Derived(Vouched):
        pass

    assert first_uncapturable_class([*build_method(tiny_config()).modules(), Vouched()]) is None
    for part in (Ramp(tiny_config()), Derived(), CallbackHook()):
        assert first_uncapturable_class([part]) == type(part).__name__


@every_method
def test_emulated_replays_equal_plain_steps_and_never_wait(run_config, base, emulated, monkeypatch):
    graph_emulation.install(monkeypatch)
    monkeypatch.setattr("daod.layers.replay._RUNS_BEFORE_RECORDING", 1)
    settings = {
        "SOLVER.MAX_ITER": 8,
        "DATASETS.TEST": (),
        "SOLVER.IMS_PER_BATCH": 1,
        "INPUT.MIN_SIZE_TRAIN": 24,
    }
    settings |= {
        "TEACHER.BURN_IN": 0.5 * (base is not tiny_mrt),
        "MRT.STAGES.EPOCHS": (1, 0, 1),
        "MRT.RETRAIN.PERIOD": 0,
    }
    settings |= {
        "MODEL.DETR.DROPOUT": 0.1,
        "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 4,
        "MODEL.RPN.POST_NMS_TOPK_TEST": 4,
        "MODEL.DETR.NUM_HEADS": 1,
        "MODEL.DETR.NUM_LEVELS": 2,
        "MODEL.DETR.DECODER_LAYERS": 1,
    }
    plain, replayed = (
        updates(run_config(settings | {"MODEL.CUDA_GRAPHS": on}, base=base)) for on in (False, True)
    )
    assert graph_emulation.Graph.replays == 6
    assert plain.any() and plain.equal(replayed)


def test_the_default_recipe_can_be_replayed_from_its_views_to_its_scores(run_config, emulated, monkeypatch):
    graph_emulation.install(monkeypatch)
    monkeypatch.setattr("daod.layers.replay._RUNS_BEFORE_RECORDING", 1)
    settings = NEW_VIEWS | {"SOLVER.MAX_ITER": 8, "TEST.IMS_PER_BATCH": 1, "TEST.DETECTIONS_PER_IMAGE": 2}
    plain, replayed = (
        updates(run_config(settings | {"MODEL.CUDA_GRAPHS": on}, base=tiny_dense)) for on in (False, True)
    )
    assert graph_emulation.Graph.replays > 10
    assert plain.any() and plain.equal(replayed)


def test_a_graph_is_recorded_on_its_own_gpu_whichever_is_current(monkeypatch):
    current = [0]
    streams = []

    @contextlib.contextmanager
    def make_current(device):
        current.append(device.index)
        yield
        current.pop()

    graph_emulation.install(monkeypatch)
    record = torch.cuda.graph
    monkeypatch.setattr(torch.cuda, "device", make_current)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: current[-1])
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (current[-1], 1))  # the first GPU is full
    monkeypatch.setattr(
        torch.cuda, "graph", lambda *given, **mode: streams.append(given[2]) or record(*given, **mode)
    )
    for index in (1, 2, 0):
        replays = Replays(torch.device("cuda", index), wanted=True)
        for _ in range(5):
            replays(lambda rows: rows[0].boxes + 1, [Labels.empty(1, torch.device("cpu"))])
    assert streams == ["a stream of GPU 1", "a stream of GPU 2"] and current == [0]


@needs_gpu
@pytest.mark.parametrize("base", [tiny_config, tiny_mrt, tiny_aldi, tiny_dense])
def test_replayed_steps_equal_plain_ones(run_config, base, monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    settings = NEW_VIEWS | {
        "MODEL.DEVICE": f"cuda:{torch.cuda.device_count() - 1}",
        "SOLVER.MAX_ITER": 48,
        "SOLVER.BASE_LR": 1e-6,
        "DATASETS.TEST": (),
        "SOLVER.ACCUMULATION_STEPS": 2,
    }
    plain = updates(run_config(settings | {"MODEL.CUDA_GRAPHS": False}, base=base))
    assert not replays
    replayed = updates(run_config(settings, base=base))
    assert len(replays) > 30  # and recording fails on any wait for the device
    assert (replayed - plain).norm() < 0.02 * plain.norm()


@every_method
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_the_predictor_gives_the_detectors_own_boxes(base, device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    cfg = base({"MODEL.DEVICE": device, "TEST.AMP": False})
    detector = build_method(cfg).detector.eval()
    predictor = BatchPredictor(cfg, detector)
    for _ in range(6):
        images = [torch.randint(256, (3, *size), dtype=torch.uint8) for size in ((48, 64), (40, 70))]
        inputs = [{"image": image, "height": 100, "width": 150} for image in images]
        for ours, own in zip(predictor(inputs), detector(inputs), strict=True):
            ours, own = ours["instances"], own["instances"].to("cpu")
            assert len(ours) and ours.pred_classes.tolist() == own.pred_classes.tolist()
            torch.testing.assert_close(
                (ours.scores, ours.pred_boxes.tensor),
                (own.scores, own.pred_boxes.tensor),
                atol=1e-3,
                rtol=1e-4,
            )
    assert len(predictor.replays.graphs) == (device == "cuda")
