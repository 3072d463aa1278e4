# Table 4, row F: without Inter-CCR's box loss.
_BASE_: ../../base/soccer.yaml
SOCCER:
  LOSS_WEIGHTS:
    INTER_REG: 0.0
