# Table 4, row E: without Intra-CCR's box losses.
_BASE_: ../../cityscapes_to_foggy/soccer.yaml
SOCCER:
  LOSS_WEIGHTS:
    INTRA_REG: 0.0
OUTPUT_DIR: output/ablations/soccer/e_no_intra_reg
