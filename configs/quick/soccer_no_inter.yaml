# SOCCER without Inter-CCR, for two CPU cores. Give the datasets on the command line.
_BASE_: soccer.yaml
SOCCER:
  LOSS_WEIGHTS: {INTER_CLS: 0.0, INTER_REG: 0.0}
OUTPUT_DIR: output/quick_soccer_no_inter
