# The default recipe for minutes on one GPU: a larger backbone, and a new view every time.
_BASE_: ../base/default.yaml
MODEL:
  WEIGHTS: facebook/dinov2-base
  DINO: {WIDTH: 768}
SOLVER:
  IMS_PER_BATCH: 16  # 2, 4 and 8 GPUs can share both batches
  TARGET_IMS_PER_BATCH: 8
  MAX_ITER: 3000
TEACHER:
  LABELLED_IMAGES: 2000
