# Deformable DETR on a frozen DINOv2 and the source alone, for one GPU: MRT's control.
_BASE_: mrt_dinov2.yaml
MODEL:
  META_ARCHITECTURE: DeformableDETR
TEACHER:
  BURN_IN: 0.625  # where MRT's first stage ends
