# Sim10k to Cityscapes (cars): Faster R-CNN without adaptation.
_BASE_: ../base/faster_rcnn.yaml
DATASETS:
  TRAIN: [daod_sim10k]
  TEST: [daod_cityscapes_car_val]
OUTPUT_DIR: output/sim10k_to_cityscapes/rcnn_source_only
