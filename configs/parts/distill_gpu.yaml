# Listed after a student's detector: distillation on views, for minutes on one GPU.
_BASE_: ../base/distill.yaml
INPUT:
  MIN_SIZE_TEST: 432
  MAX_SIZE_TEST: 864
  VIEWS: {ENABLED: true, SIZE: 320}
  SOURCE_AUG: {TARGET_STYLE_PROB: 0.3}
SOLVER:
  IMS_PER_BATCH: 8
  TARGET_IMS_PER_BATCH: 8
  MAX_ITER: 8000
  CHECKPOINT_PERIOD: 1000
TEACHER:
  LABELLED_IMAGES: 20000
