# Table 4, row F: without Inter-CCR's box loss.
_BASE_: ../../cityscapes_to_foggy/soccer.yaml
SOCCER:
  LOSS_WEIGHTS:
    INTER_REG: 0.0
OUTPUT_DIR: output/ablations/soccer/f_no_inter_reg
