# Listed after a method on DINOv2, for one GPU: a larger backbone, more steps, and a new view every time.
MODEL:
  WEIGHTS: facebook/dinov2-base
  DINO: {WIDTH: 768}
SOLVER:
  IMS_PER_BATCH: 12
  TARGET_IMS_PER_BATCH: 6
  MAX_ITER: 3200
  STEPS: (2720, 3000)
  CHECKPOINT_PERIOD: 800
TEACHER:
  EMA: 0.995
