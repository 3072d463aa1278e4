# Adapting a trained model without its source, on one GPU. Give MODEL.WEIGHTS and DATASETS.TARGET.
_BASE_: ../base/source_free.yaml
SOLVER:
  IMS_PER_BATCH: 4
  MAX_ITER: 3000
