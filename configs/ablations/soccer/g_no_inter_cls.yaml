# Table 4, row G: without Inter-CCR's class loss.
_BASE_: ../../base/soccer.yaml
SOCCER:
  LOSS_WEIGHTS:
    INTER_CLS: 0.0
