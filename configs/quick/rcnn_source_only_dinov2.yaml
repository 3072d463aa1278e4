# Faster R-CNN on a frozen DINOv2 and the source alone, for two CPU cores: SOCCER's and ALDI++'s control.
_BASE_: soccer_dinov2.yaml
MODEL:
  META_ARCHITECTURE: PaddedRCNN
OUTPUT_DIR: output/quick_rcnn_source_only_dinov2
