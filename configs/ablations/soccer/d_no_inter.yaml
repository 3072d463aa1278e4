# Table 4, row D: without Inter-CCR. This is also what the authors' released code trains.
_BASE_: ../../cityscapes_to_foggy/soccer.yaml
SOCCER:
  LOSS_WEIGHTS:
    INTER_CLS: 0.0
    INTER_REG: 0.0
OUTPUT_DIR: output/ablations/soccer/d_no_inter
