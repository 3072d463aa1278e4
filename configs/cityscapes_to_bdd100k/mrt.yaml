# Cityscapes to BDD100K daytime: MRT.
_BASE_: ../base/mrt.yaml
DATASETS:
  TRAIN: [daod_cityscapes_7class_train]
  TARGET: [daod_bdd100k_daytime_train]
  TEST: [daod_bdd100k_daytime_val]
SOLVER:
  MAX_ITER: 44520  # 120 epochs of 371 steps
MRT:
  STAGES:
    EPOCHS: (80, 20, 20)
    LR_FACTORS: (1.0, 0.1, 0.1)
    LR_DROPS: (60, 0, 0)
  MAE:
    TEACHING_EPOCHS: 5
    QUERY_GRID: (24, 42)
  THRESHOLD:
    SCALE: 0.9
    MAX: 0.6
  RETRAIN:
    PERIOD: 10
  LOSS_WEIGHTS:
    PSEUDO_BOX: 1.0
OUTPUT_DIR: output/cityscapes_to_bdd100k/mrt
