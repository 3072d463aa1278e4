# Cityscapes to Foggy Cityscapes (0.02): Faster R-CNN trained on the target's own labels.
_BASE_: rcnn_source_only.yaml
DATASETS:
  TRAIN: [daod_foggy_cityscapes_train]
OUTPUT_DIR: output/cityscapes_to_foggy/rcnn_oracle
