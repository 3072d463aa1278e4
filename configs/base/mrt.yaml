# MRT as in its paper for Cityscapes to Foggy Cityscapes.
# daod/methods/mrt/config.py holds the method's own defaults.
_BASE_: deformable_detr.yaml
MODEL:
  META_ARCHITECTURE: MRT
INPUT:
  # The first stage uses no colour changes. The others use the test size and no crop.
  SOURCE_AUG: {JITTER_PROB: 0.8, GREY_PROB: 0.2, BLUR_PROB: 0.5}
  TARGET_AUG: {JITTER_PROB: 0.8, GREY_PROB: 0.2, BLUR_PROB: 0.5}
SOLVER:
  STEPS: ()  # see MRT.STAGES.LR_DROPS
  MAX_ITER: 63070  # 170 epochs of 371 steps
TEACHER:
  EMA: 0.9996
  BURN_IN: 0.0
