"""The features of the labeller's frozen DINOv2, which the student's are pulled towards."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm

from ...data import Dataset
from ...data.loader import TestView
from ...data.origins import file_number
from ...layers.precision import autocast
from ...modeling import BatchPredictor, Detector, DINOv2
from ...modeling.dinov2 import PATCH
from ...structures import Batch, inside

_COMPONENTS = 128
_FITTED_IMAGES = 32
_FITTED_CELLS = 500  # of each
_STORED_BYTES = 2**30


def dinov2_in(detector: Detector) -> DINOv2 | None:
    return next((module for module in detector.modules() if isinstance(module, DINOv2)), None)


class _Map(NamedTuple):
    """A whole image's features."""

    file: str
    cells: Tensor  # [h, w, C]
    coverage: Tensor  # [2]: the share of its width and height that is not padding


class DinoFeatures:
    """The first principal components of DINOv2's standardised features, at the cells of a student's map.

    They are computed from each batch, unless `store` has been called. This is no module, so that the
    labeller stays out of the student's `state_dict()`.

    Args:
        labeller, dinov2: a frozen detector, and the DINOv2 in it.
    """

    def __init__(self, labeller: Detector, dinov2: DINOv2) -> None:
        self.labeller = labeller
        self.dinov2 = dinov2
        channels = dinov2.output_shape()["dino"].channels
        self.width = min(channels, _COMPONENTS)
        self.weight = torch.eye(self.width, channels, device=labeller.pixel_mean.device)  # until `fit`
        self.bias = self.weight.new_zeros(self.width)
        self.stored: dict[int, _Map] = {}  # by file number

    @torch.no_grad()
    def fit(self, cfg: CfgNode, datasets: Sequence[Dataset]) -> None:
        """Find the components on some of the images. `cfg` is the labeller's."""
        parts = []
        for whole in self._maps(cfg, datasets, every=max(sum(map(len, datasets)) // _FITTED_IMAGES, 1)):
            own = whole.cells.flatten(0, 1)
            parts.append(own[:: max(len(own) // _FITTED_CELLS, 1)].float())
        cells = torch.cat(parts)
        mean = cells.mean(0)
        spread = cells.std(0, correction=0).clamp(min=1e-3)
        standardised = (cells - mean) / spread
        axes = torch.linalg.eigh(standardised.T @ standardised).eigenvectors[:, -self.width :]
        axes *= axes.sum(0).sign()  # a resumed run must find the same directions on any machine
        self.weight = axes.T / spread
        self.bias = -self.weight @ mean

    @torch.no_grad()
    def store(self, cfg: CfgNode, datasets: Sequence[Dataset]) -> None:
        """Keep whole images' features, as many as fit, so that a view of one costs nothing."""
        room = _STORED_BYTES
        total = sum(map(len, datasets))
        maps = self._maps(cfg, datasets)
        for whole in tqdm(maps, "The teacher's features", total, leave=False, delay=10, mininterval=2):
            cells = self._components(whole.cells).half()
            self.stored[file_number(whole.file)] = whole._replace(cells=cells)
            room -= cells.nbytes
            if room <= 0:
                break

    def _maps(self, cfg: CfgNode, datasets: Sequence[Dataset], every: int = 1) -> Iterator[_Map]:
        """The images go in as they do when they are labelled, so both share the feature cache."""
        view = TestView(cfg)
        predictor = BatchPredictor(cfg, self.labeller)
        images = ((dataset, image) for dataset in datasets for image in range(len(dataset)))
        for dataset, image in itertools.islice(images, 0, None, every):
            padded, sizes = self.labeller.padded_images([view(dataset.pixels(image))])
            with autocast(predictor.device, predictor.half_dtype):
                cells = self.dinov2(self.labeller.pixels(padded, sizes))["dino"][0].permute(1, 2, 0)
            coverage = sizes[0] / sizes.new_tensor(padded.shape[2:])
            yield _Map(dataset.files[image], cells, coverage.flip(0))

    def _components(self, cells: Tensor) -> Tensor:
        return F.linear(cells, self.weight.to(cells.dtype), self.bias.to(cells.dtype))

    @torch.no_grad()
    def __call__(self, batch: Batch, rows: int, columns: int, stride: int) -> tuple[Tensor, Tensor]:
        """The features [B, rows, columns, C] on a grid over the batch, and where they are known."""
        unpadded = inside(batch.sizes // stride, rows, columns)[:, 0]
        if not self.stored:
            return self._computed(batch, rows, columns, stride), unpadded
        features, known = self._looked_up(batch, rows, columns, stride)
        return features, known & unpadded

    def _computed(self, batch: Batch, rows: int, columns: int, stride: int) -> Tensor:
        """From the weak view, resized so that a patch covers a cell."""
        pixels = self.labeller.pixels(batch.images, batch.sizes)
        pixels = F.pad(pixels, (0, columns * stride - pixels.shape[3], 0, rows * stride - pixels.shape[2]))
        pixels = F.interpolate(pixels, (rows * PATCH, columns * PATCH), mode="bilinear")
        return self._components(self.dinov2(pixels)["dino"].permute(0, 2, 3, 1))

    def _looked_up(self, batch: Batch, rows: int, columns: int, stride: int) -> tuple[Tensor, Tensor]:
        assert batch.origins is not None
        features = torch.zeros(len(batch), rows, columns, self.width)
        known = torch.zeros(len(batch), rows, columns, dtype=torch.bool)
        grid = torch.meshgrid(torch.arange(columns), torch.arange(rows), indexing="xy")
        centres = (torch.stack(grid, -1) + 0.5) * stride
        for row, origin in enumerate(batch.origins):
            if whole := self.stored.get(int(origin[0])):
                frame = origin[1:].float()
                shares = (centres - frame[:2]) / (frame[2:] - frame[:2])
                known[row] = ((shares >= 0) & (shares <= 1)).all(-1)
                cells = whole.cells.permute(2, 0, 1)[None].float()
                points = 2 * (shares * whole.coverage)[None] - 1
                sampled = F.grid_sample(cells, points, padding_mode="border", align_corners=False)
                features[row] = sampled[0].permute(1, 2, 0)
        return features, known
