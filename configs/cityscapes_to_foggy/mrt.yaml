# Cityscapes to Foggy Cityscapes (0.02): MRT.
_BASE_: ../base/mrt.yaml
DATASETS:
  TRAIN: [daod_cityscapes_train]
  TARGET: [daod_foggy_cityscapes_train]
  TEST: [daod_foggy_cityscapes_val]
OUTPUT_DIR: output/cityscapes_to_foggy/mrt
