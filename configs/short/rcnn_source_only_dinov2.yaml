# Faster R-CNN on a frozen DINOv2 and the source alone, for one GPU: SOCCER's and ALDI++'s control.
_BASE_: soccer_dinov2.yaml
MODEL:
  META_ARCHITECTURE: PaddedRCNN
