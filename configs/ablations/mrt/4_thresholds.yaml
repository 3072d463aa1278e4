# Table 4, row 4: the baseline with dynamic thresholds.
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
OUTPUT_DIR: output/ablations/mrt/4_thresholds
