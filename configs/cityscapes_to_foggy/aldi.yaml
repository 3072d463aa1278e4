# Cityscapes to Foggy Cityscapes (0.02): ALDI++.
_BASE_: ../base/aldi.yaml
DATASETS:
  TRAIN: [daod_cityscapes_train]
  TARGET: [daod_foggy_cityscapes_train]
  TEST: [daod_foggy_cityscapes_val]
OUTPUT_DIR: output/cityscapes_to_foggy/aldi
