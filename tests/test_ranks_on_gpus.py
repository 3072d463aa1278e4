"""What ranks do on GPUs, with the emulators and gloo. A job takes seconds to start, so one checks it all."""

import os
from functools import partial

import gpu_memory
import graph_emulation
import pytest
import torch
from detectron2.utils import comm
from helpers import ROOT, assert_identical, snapshot, tiny_dense

from daod import DaodError, load_config
from daod.config import validate, validate_batch
from daod.data.workers import worker_count
from daod.distributed import average_gradients
from daod.engine.acceleration import step_replays
from daod.engine.launch import launch
from daod.engine.run import build_trainer


def replayed_and_plain(config):
    """The ranks record at different steps, as they do if their images differ in shape."""
    states = []
    recurring = {"SELF_TRAINING.ROUNDS": 1, "INPUT.VIEWS.TARGET_SCALES": ()}  # few shapes of labels
    with pytest.MonkeyPatch.context() as patch:
        graph_emulation.install(patch)
        patch.setattr("daod.layers.replay._RUNS_BEFORE_RECORDING", 1 + comm.get_rank())
        for on in (True, False):
            trainer = build_trainer(config(f"graphs_{on}", recurring | {"MODEL.CUDA_GRAPHS": on}))
            trainer.train()
            states.append(snapshot(trainer.student))
        synchronised = step_replays(config("unused"), [torch.nn.SyncBatchNorm(1)])
        return {
            "states": states,
            "replays": graph_emulation.Graph.replays,
            "with SyncBN": synchronised.enabled,
        }


def mean_gradients():
    """Of parameters that both ranks, the second alone and neither have used."""
    kernel = torch.zeros(2, 3, 2, 2).contiguous(memory_format=torch.channels_last)
    parameters = [torch.nn.Parameter(kernel.clone()) for _ in range(3)]
    for parameter in parameters[: 1 + comm.get_rank()]:
        (parameter * torch.arange(24).view(2, 3, 2, 2) * (1 + comm.get_rank())).sum().backward()
    average_gradients(parameters)
    return [parameter.grad for parameter in parameters]


def with_one_small_gpu(config):
    cfg = config("memory", {"SOLVER.IMS_PER_BATCH": 4, "SOLVER.TARGET_IMS_PER_BATCH": 4})
    with pytest.MonkeyPatch.context() as patch:
        gpu_memory.install(patch, pixels_that_fit=56 * 56 * (3 if comm.get_rank() else 100))
        return build_trainer(cfg).cfg.SOLVER.ACCUMULATION_STEPS


def with_odd_batches(config):
    cfg = config("odd", {"SOLVER.IMS_PER_BATCH": 5, "SOLVER.TARGET_IMS_PER_BATCH": 3, "SOLVER.MAX_ITER": 2})
    with pytest.raises(DaodError, match="must be a multiple"):
        build_trainer(cfg)
    cfg.GIVEN_KEYS = tuple(key for key in cfg.GIVEN_KEYS if "PER_BATCH" not in key)
    build_trainer(cfg).train()
    solver = build_trainer(cfg, resume=True).cfg.SOLVER
    return solver.IMS_PER_BATCH, solver.TARGET_IMS_PER_BATCH


def workers_on_24_cores(cfg):
    cfg.DATALOADER.NUM_WORKERS = -1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "sched_getaffinity", lambda process: range(24))
        patch.setattr(torch.cuda, "device_count", lambda: 8)
        return worker_count(cfg)


def on_each_rank(datasets, folder):
    def config(name, settings=None):
        common = {"OUTPUT_DIR": str(folder / name), "DATASETS.TEST": (), "SOLVER.MAX_ITER": 10}
        common |= {"INPUT.VIEWS.SOURCE_COUNT": 0, "INPUT.VIEWS.TARGET_COUNT": 0, "TEACHER.LABELLED_IMAGES": 2}
        return tiny_dense(datasets | common | {"TEST.DETECTIONS_PER_IMAGE": 2} | (settings or {}))

    found = {
        "graphs": replayed_and_plain(config),
        "gradients": mean_gradients(),
        "passes": with_one_small_gpu(config),
        "batches": with_odd_batches(config),
        "workers": workers_on_24_cores(config("unused")),
    }
    return comm.all_gather(found)


def test_two_ranks_replay_graphs_and_split_their_batches_as_their_gpus_need(datasets, tmp_path):
    ranks = launch(partial(on_each_rank, datasets, tmp_path), "cpu", num_gpus=2)
    first, second = (rank["graphs"] for rank in ranks)
    assert first["replays"] > second["replays"] >= 6
    for state in (first["states"][1], *second["states"]):
        assert_identical(first["states"][0], state)
    assert not first["with SyncBN"]

    for rank in ranks:
        of_both, of_one, of_none = rank["gradients"]
        assert_identical(of_both.flatten(), 1.5 * torch.arange(24))
        assert_identical(of_one.flatten(), 1.0 * torch.arange(24))
        assert of_none is None and of_both.is_contiguous(memory_format=torch.channels_last)
        assert (rank["passes"], rank["batches"], rank["workers"]) == (2, (6, 4), 10)


@pytest.mark.parametrize(
    ("name", "count", "message"), [("cuda:2", 2, "the last GPU is cuda:1"), ("gpu", 1, "must be cpu, cuda")]
)
def test_a_device_that_is_not_there_is_refused(monkeypatch, name, count, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    with pytest.raises(DaodError, match=message):
        validate(tiny_dense({"MODEL.DEVICE": name}))


def test_the_default_recipes_batches_divide_among_eight_gpus():
    validate_batch(load_config(ROOT / "configs/short/default.yaml"), ranks=8)


def test_one_rank_has_all_cores_whatever_the_number_of_gpus():
    assert workers_on_24_cores(tiny_dense()) == 16


@pytest.mark.parametrize(
    ("main", "device", "num_gpus", "message"),
    [
        (print, "cuda:1", 2, "CUDA_VISIBLE_DEVICES"),
        (print, "cuda", 4, "4 ranks need a GPU each, but PyTorch sees 2"),
        (print, "cuda", 0, "at least 1"),
        (lambda: None, "cuda", 2, "picklable"),
    ],
)
def test_jobs_that_cannot_start_are_refused(monkeypatch, main, device, num_gpus, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(DaodError, match=message):
        launch(main, device, num_gpus)
