# bdd-mini: SOCCER without Inter-CCR.
_BASE_: soccer.yaml
SOCCER:
  LOSS_WEIGHTS: {INTER_CLS: 0.0, INTER_REG: 0.0}
