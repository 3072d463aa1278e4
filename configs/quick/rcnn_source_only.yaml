# Faster R-CNN on the source alone, for two CPU cores. Give the datasets on the command line.
_BASE_: soccer.yaml
MODEL:
  META_ARCHITECTURE: PaddedRCNN
OUTPUT_DIR: output/quick_rcnn_source_only
