# Table 4, row 1: the first stage alone.
_BASE_: ../../cityscapes_to_foggy/mrt.yaml
SOLVER:
  MAX_ITER: 18550
MRT:
  STAGES:
    EPOCHS: (50, 0, 0)
OUTPUT_DIR: output/ablations/mrt/1_source_only
