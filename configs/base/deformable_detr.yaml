# Deformable DETR R50 with the settings of the MRT paper's first stage, trained on the source alone.
MODEL:
  META_ARCHITECTURE: DeformableDETR
  WEIGHTS: timm/resnet50.tv_in1k
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  RESNETS:
    STRIDE_IN_1X1: false
    OUT_FEATURES: [res3, res4, res5]
INPUT:
  FORMAT: RGB
  MIN_SIZE_TRAIN: (480, 512, 544, 576, 608, 640, 672)
  MAX_SIZE_TRAIN: 1333
  MIN_SIZE_TEST: 800
  MAX_SIZE_TEST: 1332
  CROP:
    ENABLED: true
    PROB: 0.5
    MIN_SIZES: (400, 500, 600)
    TYPE: absolute_range
    SIZE: [256, 600]
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 8
  BASE_LR: 0.0002
  LR_FACTORS: [[backbone, 0.1], [sampling_offsets, 0.1], [reference_points, 0.1]]
  WEIGHT_DECAY_NORM: 0.0001
  WARMUP_ITERS: 0
  STEPS: (14840,)
  MAX_ITER: 18550  # 50 epochs of Cityscapes, at 371 steps each
  CHECKPOINT_PERIOD: 1855
  CLIP_GRADIENTS:
    ENABLED: true
    CLIP_VALUE: 0.5
  AMP:
    ENABLED: true
TEACHER:
  BURN_IN: 1.0  # the paper's source-only model is no average
TEST:
  EVAL_PERIOD: 1855
VIS_PERIOD: 1000
SEED: 8008
