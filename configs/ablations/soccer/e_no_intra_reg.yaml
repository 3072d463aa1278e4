# Table 4, row E: without Intra-CCR's box losses.
_BASE_: ../../base/soccer.yaml
SOCCER:
  LOSS_WEIGHTS:
    INTRA_REG: 0.0
