# Sim10k to Cityscapes (cars): Faster R-CNN trained on the target's own labels.
_BASE_: rcnn_source_only.yaml
DATASETS:
  TRAIN: [daod_cityscapes_car_train]
OUTPUT_DIR: output/sim10k_to_cityscapes/rcnn_oracle
