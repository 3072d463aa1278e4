"""Pulling a student's features towards those of a frozen DINOv2."""

from detectron2.engine import HookBase
from detectron2.layers import ShapeSpec
from torch import Tensor, nn
from torch.nn import functional as F

from ...data.checks import spread_samples
from ...structures import Batch, masked_mean
from .features import DinoFeatures


class Alignment(nn.Module):
    """DINO Teacher's cosine loss, between an MLP on each of the student's cells and DINOv2's features there.

    Args:
        shape: of the student's map.
        hidden: the MLP's width.
    """

    def __init__(self, shape: ShapeSpec, dino_features: DinoFeatures, hidden: int) -> None:
        super().__init__()
        self.stride = shape.stride
        self.dino_features = dino_features
        self.mlp = nn.Sequential(
            nn.Linear(shape.channels, hidden), nn.GELU(), nn.Linear(hidden, dino_features.width)
        )

    def forward(self, features: Tensor, batch: Batch) -> Tensor:
        """[B]: each image's loss, for the student's map [B, C, h, w] of the batch."""
        rows, columns = features.shape[2:]
        wanted, known = self.dino_features(batch, rows, columns, self.stride)
        predicted = self.mlp(features.permute(0, 2, 3, 1))
        similarity = F.cosine_similarity(predicted.float(), wanted.float(), dim=3)
        return masked_mean(1 - similarity.flatten(1), known.flatten(1))


class PrepareFeatures(HookBase):
    """Fits the features to the target images that are labelled.

    Args:
        stores: whether to keep those images' features too.
    """

    def __init__(self, dino_features: DinoFeatures, stores: bool) -> None:
        self.dino_features = dino_features
        self.stores = stores

    def before_train(self) -> None:
        trainer = self.trainer
        if trainer.start_iter == trainer.max_iter:
            return
        targets = trainer.domains.target
        samples = spread_samples(targets, trainer.cfg.TEACHER.LABELLED_IMAGES)
        with trainer.labeller.cached_features():
            self.dino_features.fit(trainer.labeller.model.cfg, samples)
            if self.stores:
                self.dino_features.store(trainer.labeller.model.cfg, samples)
