# Listed after a method on DINOv2, for two CPU cores: views recur, so that the backbone sees each once.
INPUT:
  VIEWS: {SOURCE_COUNT: 3500, TARGET_COUNT: 600}
DATALOADER:
  NUM_WORKERS: 0
TEACHER:
  SCORE_IMAGES: 50
TEST:
  IMS_PER_BATCH: 1
