# Cityscapes to BDD100K daytime: Faster R-CNN trained on the target's own labels.
_BASE_: rcnn_source_only.yaml
DATASETS:
  TRAIN: [daod_bdd100k_daytime_train]
OUTPUT_DIR: output/cityscapes_to_bdd100k/rcnn_oracle
