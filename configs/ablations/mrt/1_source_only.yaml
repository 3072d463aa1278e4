# Table 4, row 1: the first stage alone.
_BASE_: ../../base/mrt.yaml
SOLVER:
  MAX_ITER: 18550
MRT:
  STAGES:
    EPOCHS: (50, 0, 0)
