# Table 4, row G: without Inter-CCR's class loss.
_BASE_: ../../cityscapes_to_foggy/soccer.yaml
SOCCER:
  LOSS_WEIGHTS:
    INTER_CLS: 0.0
OUTPUT_DIR: output/ablations/soccer/g_no_inter_cls
