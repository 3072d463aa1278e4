# A benchmark's teacher: as in DINO Teacher, a detector on a frozen DINOv2 that sees the source alone.
_BASE_: ../short/default.yaml
INPUT:
  MIN_SIZE_TEST: 1022
  MAX_SIZE_TEST: 2044
  VIEWS: {SIZE: 518}
SOLVER:
  MAX_ITER: 10000
  CHECKPOINT_PERIOD: 2000
TEACHER:
  BURN_IN: 1.0
