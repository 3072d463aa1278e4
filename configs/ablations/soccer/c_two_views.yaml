# Table 4, row C: complementary views, class losses only.
_BASE_: ../../cityscapes_to_foggy/soccer.yaml
SOCCER:
  LOSS_WEIGHTS:
    INTRA_REG: 0.0
    INTER_CLS: 0.0
    INTER_REG: 0.0
OUTPUT_DIR: output/ablations/soccer/c_two_views
