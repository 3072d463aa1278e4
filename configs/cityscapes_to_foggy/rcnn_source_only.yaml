# Cityscapes to Foggy Cityscapes (0.02): Faster R-CNN without adaptation.
_BASE_: ../base/faster_rcnn.yaml
DATASETS:
  TRAIN: [daod_cityscapes_train]
  TEST: [daod_foggy_cityscapes_val]
OUTPUT_DIR: output/cityscapes_to_foggy/rcnn_source_only
