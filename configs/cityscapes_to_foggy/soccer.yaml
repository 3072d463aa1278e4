# Cityscapes to Foggy Cityscapes (0.02): SOCCER.
_BASE_: ../base/soccer.yaml
DATASETS:
  TRAIN: [daod_cityscapes_train]
  TARGET: [daod_foggy_cityscapes_train]
  TEST: [daod_foggy_cityscapes_val]
OUTPUT_DIR: output/cityscapes_to_foggy/soccer
