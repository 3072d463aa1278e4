# The usual student: the dense detector on a ResNet without its last stage, with boxes at a stride of 4.
MODEL:
  DETECTOR: DenseDetector
  WEIGHTS: timm/resnet18.tv_in1k
  BACKBONE: {NAME: build_resnet_backbone}
  RESNETS: {DEPTH: 18, RES2_OUT_CHANNELS: 64, OUT_FEATURES: [res3, res4], NORM: BN}
  DENSE: {WIDTH: 96, FINE_WIDTH: 32, PIXEL_WIDTH: 16, DROPOUT: [0.0, 0.0]}
SOLVER:
  OPTIMIZER: Muon
  BASE_LR: 0.004
  LR_FACTORS: [[backbone, 0.4]]
  WEIGHT_DECAY: 0.05
  WEIGHT_DECAY_BIAS: 0.0
  WARMUP_FACTOR: 0.02
  WARMUP_ITERS: 50
  CLIP_GRADIENTS: {ENABLED: true, CLIP_VALUE: 5.0}
  AMP: {ENABLED: true}
TEST:
  CPU_AMP: true
VIS_PERIOD: 500
