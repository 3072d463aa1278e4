# Cityscapes to BDD100K daytime: ALDI++.
_BASE_: ../base/aldi.yaml
DATASETS:
  TRAIN: [daod_cityscapes_7class_train]
  TARGET: [daod_bdd100k_daytime_train]
  TEST: [daod_bdd100k_daytime_val]
OUTPUT_DIR: output/cityscapes_to_bdd100k/aldi
