# Cityscapes to BDD100K daytime: SOCCER.
_BASE_: ../base/soccer.yaml
DATASETS:
  TRAIN: [daod_cityscapes_7class_train]
  TARGET: [daod_bdd100k_daytime_train]
  TEST: [daod_bdd100k_daytime_val]
OUTPUT_DIR: output/cityscapes_to_bdd100k/soccer
