import json
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT
from PIL import Image

import daod
from daod.cli import main
from daod.inference import export

RUN_ALONE = """
import json, sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
found = [[x.tolist() for x in session.run(None, {"image": numpy.load(file)})] for file in sys.argv[2:]]
assert not {"torch", "daod", "detectron2"} & set(sys.modules)
print(json.dumps([json.loads(session.get_modelmeta().custom_metadata_map["classes"]), found]))
"""


def test_the_file_repeats_pytorch_at_any_size_without_it(model_file, datasets, tmp_path, capsys):
    photo = Image.open(datasets["DATASETS.TEST"][0].replace(".json", "/0.png"))
    images = [np.asarray(photo.resize(size)) for size in ((64, 48), (333, 517), (900, 31), (20, 20))]
    scores = daod.Predictor(model_file, 0)(images[0]).scores
    threshold = float(scores[3:5].mean())
    main(["export", str(model_file), "--output", str(tmp_path / "model.onnx"), "--threshold", str(threshold)])
    assert "Wrote" in capsys.readouterr().out
    assert str(ROOT).encode() not in (tmp_path / "model.onnx").read_bytes()
    for number, image in enumerate(images):
        np.save(tmp_path / f"{number}.npy", image)
    command = [sys.executable, "-c", RUN_ALONE, tmp_path / "model.onnx", *sorted(tmp_path.glob("*.npy"))]
    classes, found = json.loads(subprocess.check_output(command))
    assert classes == ["red", "green", "blue"] and len(found[0][1]) == 4
    for (boxes, scores, kinds), own in zip(
        found, daod.Predictor(model_file, threshold).stream(images), strict=True
    ):
        assert kinds == own.classes.tolist() and scores == pytest.approx(own.scores, abs=1e-3)
        assert np.ravel(boxes) == pytest.approx(own.boxes.ravel(), abs=0.5)


def test_a_file_that_fails_its_check_is_not_written(model_file, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_graph", lambda *_: None)
    monkeypatch.setattr(export, "_agreement", lambda *_: 0.4)
    with pytest.raises(daod.DaodError, match="only 40%"):
        export.export(model_file, tmp_path / "model.onnx")
    with pytest.raises(daod.DaodError, match=r"must end in \.onnx"):
        export.export(model_file, model_file)
    assert not list(tmp_path.iterdir())
