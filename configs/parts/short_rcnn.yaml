# Listed after a method's base: one Faster R-CNN R50-FPN and one schedule, for minutes on one GPU.
MODEL:
  WEIGHTS: timm/resnet50.tv_in1k
  RPN:
    BOUNDARY_THRESH: -1
    SMOOTH_L1_BETA: 0.0
    POST_NMS_TOPK_TRAIN: 1000
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 256
  ROI_BOX_HEAD:
    POOLER_TYPE: ROIAlignV2
    POOLER_SAMPLING_RATIO: 2
    SMOOTH_L1_BETA: 0.0
DATALOADER:
  FILTER_EMPTY_ANNOTATIONS: false
SOLVER:
  IMS_PER_BATCH: 8
  ACCUMULATION_STEPS: 1
  OPTIMIZER: AdamW  # the new layers learn several times sooner than under SGD
  BASE_LR: 0.0003
  LR_FACTORS: [[bottom_up, 0.2]]
  BIAS_LR_FACTOR: 1.0
  WEIGHT_DECAY: 0.05
  WEIGHT_DECAY_BIAS: 0.0
  STEPS: ()  # the teacher's average smooths the weights, as a falling rate would
  WARMUP_FACTOR: 0.01
  WARMUP_ITERS: 100
  MAX_ITER: 3000
  CHECKPOINT_PERIOD: 600
  CLIP_GRADIENTS: {ENABLED: true, CLIP_VALUE: 5.0}
TEACHER:
  EMA: 0.997
  BURN_IN: 0.4
ALDI:
  MIN_POSITIVES: 16
  BURN_IN_IMS_PER_BATCH: 0
TEST:
  MODELS: [teacher]
  IMS_PER_BATCH: 8
  EVAL_PERIOD: 0
VIS_PERIOD: 1000
