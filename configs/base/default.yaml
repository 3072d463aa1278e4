# daod's own recipe, which `daod adapt` fits to the data: a dense detector on a frozen DINOv2, trained on
# views of the source, then also on shrunken views of the target, which it labels. See docs/adapt.md.
RECIPE: default recipe
MODEL:
  META_ARCHITECTURE: SelfTraining
  DETECTOR: DenseDetector
  WEIGHTS: facebook/dinov2-small
  BACKBONE: {NAME: DINOv2}
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
INPUT:
  FORMAT: RGB
  MIN_SIZE_TEST: 560
  MAX_SIZE_TEST: 1120
  VIEWS: {ENABLED: true, TARGET_SCALES: [0.3, 0.8]}
  SOURCE_AUG: {JITTER_PROB: 0.8, GREY_PROB: 0.1, BLUR_PROB: 0.25, BLUR_SIGMA: [0.3, 2.0]}
  TARGET_AUG: {JITTER_PROB: 0.8, GREY_PROB: 0.1, BLUR_PROB: 0.25, BLUR_SIGMA: [0.3, 2.0]}
SOLVER:
  OPTIMIZER: Muon
  IMS_PER_BATCH: 5
  TARGET_IMS_PER_BATCH: 3
  BASE_LR: 0.004
  WEIGHT_DECAY: 0.2
  WEIGHT_DECAY_BIAS: 0.0
  STEPS: ()  # each stage lowers its own rate
  WARMUP_FACTOR: 0.02
  WARMUP_ITERS: 50
  MAX_ITER: 4000
  CHECKPOINT_PERIOD: 500
  CLIP_GRADIENTS: {ENABLED: true, CLIP_VALUE: 5.0}
  AMP: {ENABLED: true}
TEACHER:
  EMA: 0.992
  BURN_IN: 0.625
TEST:
  MODELS: [teacher]
  CPU_AMP: true
VIS_PERIOD: 500
SEED: 1
