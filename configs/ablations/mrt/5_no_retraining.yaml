# Table 4, row 5: dynamic thresholds and the MAE branch.
_BASE_: ../../base/mrt.yaml
MRT:
  RETRAIN:
    PERIOD: 0
