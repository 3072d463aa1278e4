# The parts that extension.py registers, in the demo's small detector.
_BASE_: ../configs/demo.yaml
MODEL:
  META_ARCHITECTURE: MeanTeacher
  DETECTOR: PaddedRCNN
  BACKBONE: {NAME: ThreeConvs}
DATASETS:
  TRAIN: [bars_bright]
  TARGET: [bars_dim]
  TEST: [bars_dim_test]
INPUT:
  SOURCE_AUG: {JITTER_PROB: 0.8}
SOLVER:
  MAX_ITER: 500
  LR_SCHEDULER_NAME: WarmupMultiStepLR
OUTPUT_DIR: output/extension
