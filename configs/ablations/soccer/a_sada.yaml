# Table 4, row A: SADA: adversarial alignment alone.
_BASE_: ../../cityscapes_to_foggy/soccer.yaml
SOCCER:
  LOSS_WEIGHTS:
    INTRA_CLS: 0.0
    INTRA_REG: 0.0
    INTER_CLS: 0.0
    INTER_REG: 0.0
OUTPUT_DIR: output/ablations/soccer/a_sada
