# The default recipe for two CPU cores: views recur, so that the backbone sees each once. Give the datasets.
_BASE_: ../base/default.yaml
INPUT:
  VIEWS: {SOURCE_COUNT: 5000, TARGET_COUNT: 600}
DATALOADER:
  NUM_WORKERS: 0
TEACHER:
  LABELLED_IMAGES: 500
  SCORE_IMAGES: 100
TEST:
  IMS_PER_BATCH: 1
OUTPUT_DIR: output/quick_default
