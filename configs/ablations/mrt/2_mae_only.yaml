# Table 4, row 2: the MAE branch without a teacher.
_BASE_: ../../base/mrt.yaml
SOLVER:
  MAX_ITER: 33390
MRT:
  STAGES:
    EPOCHS: (50, 40, 0)
