# MRT on a ResNet-18 with a small transformer, for two CPU cores. Give the datasets on the command line.
_BASE_: ../base/mrt.yaml
MODEL:
  WEIGHTS: timm/resnet18.tv_in1k
  RESNETS:
    DEPTH: 18
    RES2_OUT_CHANNELS: 64
  DETR:
    WIDTH: 128
    FEEDFORWARD: 256
    NUM_HEADS: 4
    ENCODER_LAYERS: 2
    DECODER_LAYERS: 3
    NUM_QUERIES: 100
    DROPOUT: 0.0
    LOSS_MIN_BOXES: 4.0  # a step's one image may have no labels
INPUT:
  MIN_SIZE_TRAIN: (360,)
  MAX_SIZE_TRAIN: 640
  MIN_SIZE_TEST: 360
  MAX_SIZE_TEST: 640
  CROP:
    ENABLED: false
  SOURCE_AUG: {BLUR_SIGMA: [0.1, 1.0]}
  TARGET_AUG: {BLUR_SIGMA: [0.1, 1.0]}
DATALOADER:
  NUM_WORKERS: 0
SOLVER:
  IMS_PER_BATCH: 1
  BASE_LR: 0.0004
  MAX_ITER: 4000
  CHECKPOINT_PERIOD: 400
TEACHER:
  EMA: 0.99
  SCORE_IMAGES: 100
MRT:
  STAGES:
    EPOCHS: (28, 4, 8)
    LR_FACTORS: (1.0, 0.25, 0.25)
    LR_DROPS: (0, 0, 0)
  MAE:
    TEACHING_EPOCHS: 2
    LAYERS: 1
    QUERY_GRID: (12, 20)
  RETRAIN:
    PERIOD: 4
TEST:
  EVAL_PERIOD: 0
VIS_PERIOD: 500
OUTPUT_DIR: output/quick_mrt
