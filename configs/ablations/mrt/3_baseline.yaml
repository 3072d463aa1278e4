# Table 4, row 3: teacher and student with discriminators and a fixed threshold.
_BASE_: ../../cityscapes_to_foggy/mrt.yaml
SOLVER:
  MAX_ITER: 48230
MRT:
  STAGES:
    EPOCHS: (50, 0, 80)
  MAE:
    WEIGHT: 0.0
  RETRAIN:
    PERIOD: 0
  THRESHOLD:
    DYNAMIC: false
OUTPUT_DIR: output/ablations/mrt/3_baseline
