"""Stand-ins for Detectron2's ResNet blocks, FPN and head convolutions that pass over their maps less often.

Each is built from the stock module and takes over its parameters, under the same names. Under autocast,
and for large maps on a CPU, frozen norms are folded into the kernels, and a convolution's bias, shortcut and
ReLU share one pass. Otherwise each computes what the stock module does, bit for bit.
"""

import torch
from detectron2.layers import CNNBlockBase, Conv2d, FrozenBatchNorm2d
from detectron2.modeling import FPN, Backbone
from detectron2.modeling.backbone.resnet import BasicBlock, BasicStem, BottleneckBlock
from torch import Tensor, nn
from torch.nn import functional as F

from .compiled import compiled
from .cpu_convolution import is_large_on_cpu
from .fused_relu import conv_relu, convolution
from .norm_folding import NormFolding
from .precision import half_type


def _fused_type(inputs: Tensor, kernel: Tensor) -> torch.dtype | None:
    """The type to compute in, if layers that start with this kernel gain from being fused."""
    return half_type(inputs) or (inputs.dtype if is_large_on_cpu(inputs, kernel) else None)


@compiled
def _max_pool(features: Tensor) -> Tensor:
    return F.max_pool2d(features, kernel_size=3, stride=2, padding=1)


class FusedStem(CNNBlockBase):
    """ResNet's stem, from images [B, 3, H, W] to a map [B, C, H/4, W/4].

    Args:
        stem: Detectron2's, with a frozen norm.
    """

    def __init__(self, stem: BasicStem) -> None:
        super().__init__(stem.in_channels, stem.out_channels, stem.stride)
        self.conv1 = stem.conv1
        self.fold_norm = NormFolding()

    def forward(self, images: Tensor) -> Tensor:
        dtype = _fused_type(images, self.conv1.weight)
        if dtype is None:
            return _max_pool(self.conv1(images).relu_())
        return _max_pool(conv_relu(self.conv1, images, self.fold_norm(self.conv1, dtype)))


class FusedResidualBlock(CNNBlockBase):
    """A basic or bottleneck block, from [B, C, H, W] to [B, C', H/stride, W/stride].

    Args:
        block: Detectron2's, with frozen norms.
    """

    def __init__(self, block: BasicBlock | BottleneckBlock) -> None:
        super().__init__(block.in_channels, block.out_channels, block.stride)
        # In the stock order, by which a saved optimiser knows the parameters.
        self.shortcut = block.shortcut
        self.conv1 = block.conv1
        self.conv2 = block.conv2
        self.conv3 = block.conv3 if isinstance(block, BottleneckBlock) else None
        self.fold_norm = NormFolding()

    def forward(self, inputs: Tensor) -> Tensor:
        *first_convs, last_conv = (conv for conv in (self.conv1, self.conv2, self.conv3) if conv is not None)
        hidden = inputs
        dtype = _fused_type(inputs, self.conv1.weight)
        if dtype is None:
            for conv in first_convs:
                hidden = conv(hidden).relu_()
            outputs = last_conv(hidden)
            outputs += inputs if self.shortcut is None else self.shortcut(inputs)
            return outputs.relu_()

        kernel, bias = self.fold_norm(last_conv, dtype)
        for conv in first_convs:
            hidden = conv_relu(conv, hidden, self.fold_norm(conv, dtype))
        residual = inputs
        if self.shortcut is not None:
            shortcut_kernel, shortcut_bias = self.fold_norm(self.shortcut, dtype)
            residual = convolution(self.shortcut, inputs, shortcut_kernel)
            bias = bias + shortcut_bias  # one pass adds both
        return conv_relu(last_conv, hidden, (kernel, bias), residual)


class FusedConvRelu(nn.Module):
    """A convolution with a bias and a ReLU, such as the RPN head's, from [B, C, H, W] to [B, C', H', W'].

    Args:
        conv: Detectron2's, with a ReLU as its activation and no norm.
    """

    def __init__(self, conv: Conv2d) -> None:
        super().__init__()
        self.weight = conv.weight
        self.bias = conv.bias
        self.stride = conv.stride
        self.padding = conv.padding
        self.dilation = conv.dilation
        self.groups = conv.groups

    def forward(self, inputs: Tensor) -> Tensor:
        if _fused_type(inputs, self.weight) is None:
            return convolution(self, inputs).relu()
        return conv_relu(self, inputs)


@compiled
def _add_by_broadcasting(fine: Tensor, coarse: Tensor) -> Tensor:
    fine_cells = fine.permute(0, 2, 3, 1).unflatten(2, (-1, 2)).unflatten(1, (-1, 2))  # [B, H, 2, W, 2, C]
    coarse_cells = coarse.permute(0, 2, 3, 1)[:, :, None, :, None]  # [B, H, 1, W, 1, C]
    sums = fine_cells + coarse_cells
    return sums.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)


def _add_upsampled(fine: Tensor, coarse: Tensor) -> Tensor:
    """Add each cell of `coarse` [B, C, H, W] to its four cells of `fine` [B, C, 2H, 2W]."""
    if half_type(fine) is None:
        return fine + F.interpolate(coarse, scale_factor=2.0, mode="nearest")
    return _add_by_broadcasting(fine, coarse)  # autocast would make `interpolate` use fp32


def _convolved(conv: Conv2d, inputs: Tensor) -> Tensor:
    return convolution(conv, inputs) if conv.norm is None else conv(inputs)


class FusedFPN(Backbone):
    """A feature pyramid network whose top-down path stays in half precision.

    Args:
        fpn: Detectron2's, which sums its lateral and top-down maps.
    """

    def __init__(self, fpn: FPN) -> None:
        super().__init__()
        for name, child in fpn.named_children():
            self.add_module(name, child)
        self.top_block = fpn.top_block
        self.in_features = fpn.in_features
        self.lateral_convs = fpn.lateral_convs  # coarsest first
        self.output_convs = fpn.output_convs
        # `Backbone.output_shape` reads these three.
        self._out_features = fpn._out_features
        self._out_feature_channels = fpn._out_feature_channels
        self._out_feature_strides = fpn._out_feature_strides
        self._size_divisibility = fpn.size_divisibility
        self._padding_constraints = getattr(fpn, "padding_constraints", {})  # not in Detectron2 0.6

    @property
    def size_divisibility(self) -> int:
        return self._size_divisibility

    @property
    def padding_constraints(self) -> dict[str, int]:
        return self._padding_constraints

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """From images [B, 3, H, W] to each level's map [B, C, H/stride, W/stride], finest first."""
        bottom_up_maps = self.bottom_up(images)
        top_down = None
        outputs: list[Tensor] = []
        levels = zip(reversed(self.in_features), self.lateral_convs, self.output_convs, strict=True)
        for name, lateral_conv, output_conv in levels:
            lateral = _convolved(lateral_conv, bottom_up_maps[name])
            top_down = lateral if top_down is None else _add_upsampled(lateral, top_down)
            outputs.insert(0, _convolved(output_conv, top_down))
        if self.top_block is not None:
            name = self.top_block.in_feature
            if name in bottom_up_maps:
                outputs += self.top_block(bottom_up_maps[name])
            else:
                outputs += self.top_block(outputs[self._out_features.index(name)])
        return dict(zip(self._out_features, outputs, strict=True))


def _has_frozen_norms(block: nn.Module) -> bool:
    return all(isinstance(conv.norm, FrozenBatchNorm2d) for conv in block.children())


def _is_conv_bias_relu(conv: Conv2d) -> bool:
    return conv.bias is not None and conv.norm is None and type(conv.activation) is nn.ReLU


def _stand_in(module: nn.Module) -> nn.Module | None:
    """Types are compared exactly, because a subclass may compute something else."""
    kind = type(module)
    if kind is BasicStem and _has_frozen_norms(module):
        return FusedStem(module)
    if kind in (BasicBlock, BottleneckBlock) and _has_frozen_norms(module):
        return FusedResidualBlock(module)
    if kind is FPN and module._fuse_type == "sum":
        return FusedFPN(module)
    if kind is Conv2d and _is_conv_bias_relu(module):
        return FusedConvRelu(module)
    return None


def fuse_layers(model: nn.Module) -> None:
    """Replace the stock modules inside `model` by their stand-ins.

    The parameters stay the same objects, with the same names and order, and no random number is drawn.
    """
    for name, child in list(model.named_children()):
        fuse_layers(child)
        stand_in = _stand_in(child)
        if stand_in is not None:
            stand_in.training = child.training
            model.add_module(name, stand_in)
