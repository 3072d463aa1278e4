"""The detector."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, Backbone, build_backbone
from detectron2.utils.logger import log_first_n
from torch import Tensor, nn
from torch.nn import functional as F

from ...errors import DaodError
from ...layers import boxes as box_ops
from ...layers.compiled import compiled
from ...layers.deform_attn import implementation
from ...structures import Batch, Labels
from ..detector import Detector
from ..neck import Neck, build_neck
from .config import add_detr_config, check_detr_config
from .criterion import Predictions, SetCriterion, corners
from .pyramid import Pyramid
from .refinement import FirstStage, Queries, box_head, class_head, overlap_bias, refined
from .transformer import Decoder, Encoder, Fp32Linear, LayerSizes, initialise, set_dropout

_GROUPS = 32
_FIRST_SIDE = 0.1  # of a learnt query's box before it is refined, as a share of the image


@compiled
def _group_norm(cells: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    """For cells [B, S, C]. Sums over the cells come first, which reads memory in order."""

    def group_mean(values: Tensor) -> Tensor:
        means = values.mean(1).unflatten(1, (_GROUPS, -1))
        return means.mean(2, keepdim=True).expand_as(means).flatten(1)[:, None]

    centred = cells.float() - group_mean(cells.float())
    return torch.addcmul(bias, centred, (group_mean(centred.square()) + eps).rsqrt() * weight).to(cells.dtype)


class _GroupNorm(nn.GroupNorm):
    """Keeps its input's type and channels-last layout, where PyTorch's would copy it to change both."""

    def forward(self, inputs: Tensor) -> Tensor:
        cells = _group_norm(inputs.flatten(2).transpose(1, 2), self.weight, self.bias, self.eps)
        return cells.transpose(1, 2).unflatten(2, inputs.shape[2:])


def _projection(channels: int, width: int, kernel: int, stride: int, normalised: bool) -> nn.Sequential:
    convolution = nn.Conv2d(channels, width, kernel, stride, kernel // 2)
    nn.init.xavier_uniform_(convolution.weight)
    nn.init.zeros_(convolution.get_parameter("bias"))
    return nn.Sequential(convolution, _GroupNorm(_GROUPS, width) if normalised else nn.Identity())


@META_ARCH_REGISTRY.register()
class DeformableDETR(Detector):
    """Deformable DETR (Zhu et al., 2021).

    Args:
        neck: turns a frozen DINOv2's map into a pyramid.
        in_features: the backbone's or neck's maps, finest first. Strided convolutions make further levels.
        sizes: the transformer's widths, and its numbers of heads, levels and points.
        num_queries: how many objects an image can have.
        box_refine: each decoder layer corrects the box of the one before it.
        two_stage: the queries are the encoder's best cells. It needs `box_refine`.
        max_detections: how many pairs of query and class `detections` gives.
    """

    usual_threshold = 0.3  # focal scores are lower than a softmax's
    add_config = staticmethod(add_detr_config)
    check_config = staticmethod(check_detr_config)

    @configurable
    def __init__(
        self,
        *,
        backbone: Backbone,
        in_features: Sequence[str],
        sizes: LayerSizes,
        encoder_layers: int,
        decoder_layers: int,
        num_queries: int,
        num_classes: int,
        dropout: float,
        criterion: SetCriterion,
        max_detections: int,
        pixel_mean: Sequence[float],
        pixel_std: Sequence[float],
        input_format: str,
        neck: Neck | None = None,
        box_refine: bool = False,
        two_stage: bool = False,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.neck = neck
        self.box_refine = box_refine
        self.in_features = list(in_features)
        self.heads = sizes.heads
        self.criterion = criterion
        self.dropout = dropout
        self.max_detections = max_detections
        self.set_input(pixel_mean, pixel_std, input_format)

        width = sizes.width
        channels = [(neck or backbone).output_shape()[name].channels for name in in_features]
        normalised = neck is None  # a group's statistics differ between a view and a whole image
        self.input_proj = nn.ModuleList(_projection(count, width, 1, 1, normalised) for count in channels)
        for extra in range(sizes.levels - len(channels)):
            self.input_proj.append(_projection(width if extra else channels[-1], width, 3, 2, normalised))
        self.encoder = Encoder(sizes, encoder_layers)
        self.decoder = Decoder(sizes, decoder_layers)
        self.first_stage = FirstStage(width, num_classes, num_queries) if two_stage else None
        if not two_stage:
            self.query_embed = nn.Embedding(num_queries, 2 * width)  # position, then content
            self.reference_points = Fp32Linear(width, 2)
            initialise(self.reference_points)
            nn.init.zeros_(self.reference_points.bias)
        self.class_embed = class_head(width, num_classes)
        if box_refine:
            self.refinements = nn.ModuleList(box_head(width) for _ in range(decoder_layers))
        else:
            self.bbox_embed = box_head(width, start=(0.0, 0.0, -2.0, -2.0))
        initialise(self.encoder.layers)
        initialise(self.decoder.layers)
        set_dropout(self, dropout)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        detr = cfg.MODEL.DETR
        backbone = build_backbone(cfg)
        neck = build_neck(cfg, backbone, detr.IN_FEATURES)
        maps = list((neck or backbone).output_shape())
        if not detr.IN_FEATURES or not set(detr.IN_FEATURES) <= set(maps):
            raise DaodError(f"MODEL.DETR.IN_FEATURES must be among the backbone's {maps}")
        if len(detr.IN_FEATURES) > detr.NUM_LEVELS:
            raise DaodError("MODEL.DETR.NUM_LEVELS is less than the number of MODEL.DETR.IN_FEATURES")
        if detr.WIDTH % math.lcm(_GROUPS, detr.NUM_HEADS):
            raise DaodError(f"MODEL.DETR.WIDTH must be a multiple of {_GROUPS} and of MODEL.DETR.NUM_HEADS")
        kernel = implementation(torch.device(cfg.MODEL.DEVICE).type)
        log_first_n(logging.INFO, f"Deformable attention runs on {kernel}", name=__name__, key="message")
        return {
            "backbone": backbone,
            "neck": neck,
            "in_features": detr.IN_FEATURES,
            "sizes": LayerSizes(
                detr.WIDTH, detr.FEEDFORWARD, detr.NUM_HEADS, detr.NUM_LEVELS, detr.NUM_POINTS
            ),
            "encoder_layers": detr.ENCODER_LAYERS,
            "decoder_layers": detr.DECODER_LAYERS,
            "num_queries": detr.NUM_QUERIES,
            "num_classes": detr.NUM_CLASSES,
            "box_refine": detr.BOX_REFINE,
            "two_stage": detr.TWO_STAGE,
            "dropout": detr.DROPOUT,
            "criterion": SetCriterion(
                detr.CLASS_WEIGHT,
                detr.L1_WEIGHT,
                detr.GIOU_WEIGHT,
                detr.LOSS_MIN_BOXES,
                detr.CLASS_LOSS == "overlap",
            ),
            "max_detections": cfg.TEST.DETECTIONS_PER_IMAGE,
            "pixel_mean": cfg.MODEL.PIXEL_MEAN,
            "pixel_std": cfg.MODEL.PIXEL_STD,
            "input_format": cfg.INPUT.FORMAT,
        }

    @property
    def size_divisibility(self) -> int:
        """A cell's place follows from its map's size, so the neck's maps must fit the image exactly."""
        if self.neck is None:
            return super().size_divisibility
        return math.lcm(
            super().size_divisibility, *(shape.stride for shape in self.neck.output_shape().values())
        )

    def embed(self, images: Tensor, sizes: Tensor) -> tuple[Tensor, Pyramid]:
        """The backbone's last map and the encoder's input, for padded RGB images."""
        features = self.backbone(self.pixels(images, sizes))
        if self.neck is not None:
            features = self.neck(features)
        raw = [features[name] for name in self.in_features]
        maps: list[Tensor] = []
        for level, projection in enumerate(self.input_proj):
            if level <= len(raw):  # the first extra level also starts from the backbone's last map
                maps.append(projection(raw[min(level, len(raw) - 1)]))
            else:
                maps.append(projection(maps[-1]))
        return raw[-1], Pyramid.flatten(maps, sizes, images.shape[2:])

    def decode(self, memory: Pyramid) -> tuple[Tensor, Predictions]:
        """The last layer's queries [B, Q, C], and every layer's predictions."""
        if self.first_stage is not None:
            return self._decode_boxes(memory, *self.first_stage(memory))
        positions, content = self.query_embed.weight[None].chunk(2, -1)
        reference_logits = self.reference_points(positions)
        if self.box_refine:
            boxes = F.pad(reference_logits.sigmoid(), (0, 2), value=_FIRST_SIDE)
            return self._decode_boxes(memory, Queries(content, positions, boxes))
        states = self.decoder(content, positions, reference_logits.sigmoid(), memory)
        boxes = (self.bbox_embed(states) + F.pad(reference_logits, (0, 2))).sigmoid()
        return states[-1], Predictions(self.class_embed(states), boxes)

    def _decode_boxes(
        self, memory: Pyramid, queries: Queries, proposals: Predictions | None = None
    ) -> tuple[Tensor, Predictions]:
        """`decode` with box refinement. No gradient flows from a layer's box to that of the one before it."""
        content = queries.content.expand(len(memory), -1, -1)
        references = queries.boxes
        states = []
        boxes = []
        for layer, head in zip(self.decoder.layers, self.refinements, strict=True):
            # A first stage's queries hold no position, so their boxes tell them which others are near.
            bias = None if proposals is None else overlap_bias(references, self.heads)
            content = layer(content, queries.positions, references, memory, bias)
            states.append(content)
            boxes.append(refined(references, head(content)))
            references = boxes[-1].detach()
        return content, Predictions(self.class_embed(torch.stack(states)), torch.stack(boxes), proposals)

    def predict(self, images: Tensor, sizes: Tensor) -> Predictions:
        return self.decode(self.encoder(self.embed(images, sizes)[1]))[1]

    def detect(self, images: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        """The last layer's scores [B, Q, K], and its boxes [B, Q, 4] as corners in pixels, unclipped."""
        predictions = self.predict(images, sizes)
        boxes = corners(predictions.boxes[-1]) * box_ops.far_corners(sizes)
        return predictions.logits[-1].sigmoid(), boxes

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        losses = self.criterion(self.predict(batch.student_view, batch.sizes), batch.labels, batch.sizes)
        named = self.criterion.weighted(losses, slice(None), batch.mean_boxes)
        return {f"loss_{name}": loss for name, loss in named.items()}

    def detections(self, images: Tensor, sizes: Tensor, min_score: float = 0.0) -> Labels:
        """The best pairs of query and class. There is no NMS."""
        scores, boxes = self.detect(images, sizes)
        num_classes = scores.shape[2]
        best = scores.flatten(1).topk(torch.sym_min(self.max_detections, scores[0].numel()))
        boxes = box_ops.take(boxes, best.indices // num_classes)
        return Labels(boxes, best.indices % num_classes, best.values >= min_score, best.values)
