# Table 4, row 6: dynamic thresholds and retraining from the source-only weights.
_BASE_: ../../cityscapes_to_foggy/mrt.yaml
SOLVER:
  MAX_ITER: 48230
MRT:
  STAGES:
    EPOCHS: (50, 0, 80)
  MAE:
    WEIGHT: 0.0
OUTPUT_DIR: output/ablations/mrt/6_no_mae
