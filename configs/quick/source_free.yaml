# Adapting a trained model without its source, on two CPU cores. Give MODEL.WEIGHTS and DATASETS.TARGET.
_BASE_: ../base/source_free.yaml
DATALOADER:
  NUM_WORKERS: 0
SOLVER:
  IMS_PER_BATCH: 1
  MAX_ITER: 1500
TEACHER:
  LABELLED_IMAGES: 500
TEST:
  IMS_PER_BATCH: 1
OUTPUT_DIR: output/quick_source_free
