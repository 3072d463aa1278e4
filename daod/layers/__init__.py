"""Operators on tensors, shared by the detectors and methods."""

from .deform_attn import ms_deform_attn
from .gradient import scale_gradient
from .nms import padded_nms
from .random import fold_in, keyed_uniform
from .roi_align import pyramid_roi_align

__all__ = ["fold_in", "keyed_uniform", "ms_deform_attn", "padded_nms", "pyramid_roi_align", "scale_gradient"]
