# Cityscapes to BDD100K daytime: Faster R-CNN without adaptation.
_BASE_: ../base/faster_rcnn.yaml
DATASETS:
  TRAIN: [daod_cityscapes_7class_train]
  TEST: [daod_bdd100k_daytime_val]
OUTPUT_DIR: output/cityscapes_to_bdd100k/rcnn_source_only
