# Adapting a trained Faster R-CNN or Deformable DETR without its source: `daod adapt --model`. The model
# labels the target, and learns those labels from strongly augmented images. It brings its own layers.
RECIPE: self-training without the source
MODEL:
  META_ARCHITECTURE: SelfTraining
  DETECTOR: PaddedRCNN
INPUT:
  TARGET_AUG: {JITTER_PROB: 0.8, GREY_PROB: 0.2, BLUR_PROB: 0.5, BLUR_SIGMA: [0.1, 1.5]}
SOLVER:
  OPTIMIZER: AdamW
  BASE_LR: 0.0001
  LR_FACTORS: [[backbone, 0.3]]
  WEIGHT_DECAY: 0.05
  WEIGHT_DECAY_BIAS: 0.0
  STEPS: ()
  WARMUP_FACTOR: 0.01
  WARMUP_ITERS: 50
  CLIP_GRADIENTS: {ENABLED: true, CLIP_VALUE: 5.0}
  AMP: {ENABLED: true}
SELF_TRAINING:
  ROUNDS: 2
  LR_FACTOR: 1.0
  SURE_SCORE: 0.0  # every label counts in full
VIS_PERIOD: 500
SEED: 1
