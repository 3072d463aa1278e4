# Sim10k to Cityscapes (cars): SOCCER.
_BASE_: ../base/soccer.yaml
DATASETS:
  TRAIN: [daod_sim10k]
  TARGET: [daod_cityscapes_car_train]
  TEST: [daod_cityscapes_car_val]
OUTPUT_DIR: output/sim10k_to_cityscapes/soccer
