# Listed after the default recipe. With no true labels to hold it, the model takes one gentle round.
RECIPE: default recipe without the source
SOLVER:
  TARGET_IMS_PER_BATCH: 8
  MAX_ITER: 300
  WARMUP_ITERS: 20
TEACHER:
  BURN_IN: 0.0
SELF_TRAINING:
  ROUNDS: 1
  LR_FACTOR: 0.1
