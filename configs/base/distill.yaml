# Listed after a student's detector: it learns from the model in TEACHER.LABELLER. See docs/distill.md.
RECIPE: distillation
MODEL:
  META_ARCHITECTURE: Distillation
INPUT:
  SOURCE_AUG: {JITTER_PROB: 0.8, JITTER: [0.4, 0.4, 0.4, 0.0], GREY_PROB: 0.1, BLUR_PROB: 0.15, BLUR_SIGMA: [0.3, 1.3]}
  TARGET_AUG: {JITTER_PROB: 0.8, JITTER: [0.4, 0.4, 0.4, 0.0], GREY_PROB: 0.1, BLUR_PROB: 0.15, BLUR_SIGMA: [0.3, 1.3]}
SOLVER:
  LR_SCHEDULER_NAME: WarmupCosineLR
  STEPS: ()
TEACHER:
  SCORE_IMAGES: 100  # for the student's threshold
TEST:
  MODELS: [student]
SEED: 1
