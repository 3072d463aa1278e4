# Listed after a method on DINOv2, for one GPU: a larger backbone, more steps, and a new view every time.
MODEL:
  WEIGHTS: facebook/dinov2-base
  DINO: {WIDTH: 768}
SOLVER:
  IMS_PER_BATCH: 16
  TARGET_IMS_PER_BATCH: 8
  MAX_ITER: 2400
  STEPS: (2040, 2250)
  CHECKPOINT_PERIOD: 600
TEACHER:
  EMA: 0.993
