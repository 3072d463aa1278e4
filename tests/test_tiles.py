"""Large images in tiles: each object once and whole, at the scale of training."""

import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import daod
from daod.cli import main
from daod.inference.predictor import ShrunkImageWarning
from daod.inference.seams import merged
from daod.inference.tiles import Tiles

TILE = (360, 640)
sizes = st.tuples(st.integers(100, 2500), st.integers(100, 4000))


def scattered(rng, size):
    """Boxes [n, 4] of all sizes that don't touch each other."""
    extent = np.array(size[::-1])
    boxes = np.zeros((0, 4))
    for share in np.geomspace(0.8, 0.01, 60):
        sides = (share * rng.uniform(0.3, 1, 2) * extent).clip(12)
        corner = rng.random(2) * (extent - sides)
        if not ((corner < boxes[:, 2:]) & (corner + sides > boxes[:, :2])).all(1).any():
            boxes = np.vstack([boxes, [*corner, *(corner + sides)]])
    return boxes


def seen_in(region, boxes, rng):
    """What a detector reports that finds every visible part, to within a pixel."""
    parts = boxes.clip(np.tile(region[:2], 2), np.tile(region[2:], 2))
    parts = parts[(parts[:, 2:] - parts[:, :2] > 4).all(1)]
    parts = (parts + rng.uniform(-0.5, 0.5, parts.shape)).clip(np.tile(region[:2], 2), np.tile(region[2:], 2))
    return np.column_stack([parts, rng.uniform(0.5, 1, len(parts)), np.zeros(len(parts))])


@given(sizes)
def test_each_layer_covers_the_image_and_the_last_is_the_whole(size):
    tiles = Tiles.covering(size, TILE)
    assert tiles.regions[-1].tolist() == [0, 0, size[1], size[0]]
    for zoom in set(tiles.zooms):
        covered = np.zeros(size, bool)
        for x0, y0, x1, y1 in tiles.regions[tiles.zooms == zoom]:
            covered[y0:y1, x0:x1] = True
        assert covered.all()


@pytest.mark.parametrize("only_the_finest", [False, True])
@given(sizes, st.integers(0, 999))
def test_objects_of_any_size_come_out_once_and_whole(only_the_finest, size, seed):
    rng = np.random.default_rng(seed)
    tiles = Tiles.covering(size, TILE)
    boxes = scattered(rng, size)
    found = [seen_in(region, boxes, rng) for region in tiles.regions]
    if only_the_finest:
        found = [own if zoom == 1 else own[:0] for own, zoom in zip(found, tiles.zooms, strict=True)]
    result = merged(tiles, found, 0.5)
    errors = np.abs(result[:, None, :4] - boxes).max(2)
    assert sorted(errors.argmin(1)) == list(range(len(boxes))) and errors.min(1).max() < 1.1
    assert (np.diff(result[:, 4]) <= 0).all()


def test_a_weak_part_completes_a_box_and_a_lone_part_is_dropped():
    tiles = Tiles.covering((360, 1100), TILE)  # the first tile ends at 640, and the second starts at 460
    left = np.array([[300, 50, 640, 150, 0.9, 0], [300, 200, 640, 300, 0.9, 0]])
    right = np.array([[460, 50, 700, 150, 0.1, 0], [460, 200, 700, 300, 0.1, 1]])
    assert merged(tiles, [left, right, left[:0]], 0.5).tolist() == [[300, 50, 700, 150, 0.9, 0]]


def test_a_large_part_of_a_cut_object_is_dropped_but_a_small_object_before_it_stays():
    tiles = Tiles.covering((360, 1100), TILE)
    whole, part, small = (
        [100, 20, 900, 340, 0.9, 0],
        [110, 100, 400, 330, 0.6, 0],
        [200, 280, 260, 330, 0.6, 0],
    )
    found = [np.array([part, small]), np.zeros((0, 6)), np.array([whole])]
    assert merged(tiles, found, 0.5).tolist() == [whole, small]


@pytest.fixture
def large(datasets, tmp_path):
    """A training image in the corner of one that is four times as large."""
    photo = Image.open(datasets["DATASETS.TRAIN"][0].replace(".json", "/0.png"))
    canvas = Image.new("RGB", (256, 192), (110, 110, 110))
    canvas.paste(photo)
    canvas.save(tmp_path / "large.png")
    return photo, tmp_path / "large.png"


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_tile_is_seen_as_a_training_image_is(model_file, large, tmp_path, is_recorded):
    content = torch.load(model_file)
    assert content["records"]["image_size"] == [48, 64]
    if not is_recorded:
        del content["records"]["image_size"]
    torch.save(content, tmp_path / "model.pth")
    predictor = daod.Predictor(tmp_path / "model.pth", 0, ["INPUT.MIN_SIZE_TEST", 72], tile=True)
    inputs = []
    predictor.detector.backbone.register_forward_pre_hook(lambda _, given: inputs.append(given[0][0]))
    predictor(large[0])
    found = predictor(large[1])
    torch.testing.assert_close(inputs[1], inputs[0])
    assert len(found.boxes) > 6 and (found.boxes <= [256, 192, 256, 192]).all()


def test_without_tiles_the_user_is_told_once(model_file, large, tmp_path, capsys):
    photo, file = large
    photo.resize((300, 200)).save(tmp_path / "other.png")
    command = ["predict", str(model_file), str(tmp_path), "--output", str(tmp_path / "out")]
    main(command)
    assert capsys.readouterr().err.count("256×192 is shrunk to 25% of its size") == 1
    main([*command, "--tile-size", "96", "--threshold", "0"])
    assert "in training" not in capsys.readouterr().err
    assert len(json.loads((tmp_path / "out/predictions.json").read_text())["annotations"]) > 12
    with pytest.warns(ShrunkImageWarning, match="tile=True"):
        daod.Predictor(model_file)(file)
