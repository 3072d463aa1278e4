# Table 4, row 5: dynamic thresholds and the MAE branch.
_BASE_: ../../cityscapes_to_foggy/mrt.yaml
MRT:
  RETRAIN:
    PERIOD: 0
OUTPUT_DIR: output/ablations/mrt/5_no_retraining
