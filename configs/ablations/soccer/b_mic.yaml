# Table 4, row B: MIC: one masked view, class losses only.
_BASE_: ../../cityscapes_to_foggy/soccer.yaml
SOCCER:
  MASK:
    MODE: single
  LOSS_WEIGHTS:
    INTRA_REG: 0.0
    INTER_CLS: 0.0
    INTER_REG: 0.0
OUTPUT_DIR: output/ablations/soccer/b_mic
