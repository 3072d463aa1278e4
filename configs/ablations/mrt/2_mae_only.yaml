# Table 4, row 2: the MAE branch without a teacher.
_BASE_: ../../cityscapes_to_foggy/mrt.yaml
SOLVER:
  MAX_ITER: 33390
MRT:
  STAGES:
    EPOCHS: (50, 40, 0)
OUTPUT_DIR: output/ablations/mrt/2_mae_only
