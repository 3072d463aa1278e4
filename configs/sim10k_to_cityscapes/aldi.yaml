# Sim10k to Cityscapes (cars): ALDI++.
_BASE_: ../base/aldi.yaml
DATASETS:
  TRAIN: [daod_sim10k]
  TARGET: [daod_cityscapes_car_train]
  TEST: [daod_cityscapes_car_val]
SOLVER:
  MAX_ITER: 18000
TEACHER:
  BURN_IN: 0.16667  # 3,000 steps
OUTPUT_DIR: output/sim10k_to_cityscapes/aldi
