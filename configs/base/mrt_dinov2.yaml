# MRT on a frozen DINOv2. docs/paper_results.md has the measurements behind these settings.
_BASE_: [mrt.yaml, ../parts/dinov2.yaml]
MODEL:
  NECK: {OUT_CHANNELS: 96}
  DETR:
    IN_FEATURES: [p4, p5]
    NUM_LEVELS: 2
    WIDTH: 96
    FEEDFORWARD: 192
    NUM_HEADS: 3
    ENCODER_LAYERS: 1
    DECODER_LAYERS: 2
    NUM_QUERIES: 100
    DROPOUT: 0.0
    BOX_REFINE: true
    TWO_STAGE: true
    CLASS_LOSS: overlap
    CLASS_WEIGHT: 1.0
    L1_WEIGHT: 2.0
    GIOU_WEIGHT: 3.0
    LOSS_MIN_BOXES: 2.0
TEACHER:
  BURN_IN: 0.0
MRT:
  STAGES: {EPOCHS: [50, 5, 25], LR_DROPS: [0, 0, 0]}
  MAE: {TEACHING_EPOCHS: 5, LAYERS: 1, QUERY_GRID: [12, 12]}
  RETRAIN: {PERIOD: 0}
  THRESHOLD: {MIN: 0.3}
  LOSS_WEIGHTS: {PSEUDO_CLASS: 0.5, PSEUDO_BOX: 0.5, ADV_BACKBONE: 0.03, ADV_ENCODER: 0.1, ADV_DECODER: 0.1}
