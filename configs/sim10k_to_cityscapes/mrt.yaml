# Sim10k to Cityscapes (cars): MRT.
_BASE_: ../base/mrt.yaml
DATASETS:
  TRAIN: [daod_sim10k]
  TARGET: [daod_cityscapes_car_train]
  TEST: [daod_cityscapes_car_val]
SOLVER:
  MAX_ITER: 84760
MRT:
  STAGES:
    # In epochs of 371 steps. The first stage has 62,500 steps, and its rate drops after 50,000.
    EPOCHS: (168.4636, 40, 20)
    LR_DROPS: (134.7709, 20, 0)
  THRESHOLD:
    MAX: 0.5
  RETRAIN:
    PERIOD: 10
  LOSS_WEIGHTS:
    PSEUDO_BOX: 1.0
OUTPUT_DIR: output/sim10k_to_cityscapes/mrt
