# The default recipe for minutes on one GPU: a larger backbone, and a new view every time.
_BASE_: ../base/default.yaml
MODEL:
  WEIGHTS: facebook/dinov2-base
  DINO: {WIDTH: 768}
SOLVER:
  IMS_PER_BATCH: 10
  TARGET_IMS_PER_BATCH: 6
  MAX_ITER: 3000
