# SOCCER on a frozen DINOv2. docs/paper_results.md has the measurements behind these settings.
_BASE_: [soccer.yaml, ../parts/dinov2_rcnn.yaml]
SOLVER:
  TARGET_IMS_PER_BATCH: 2
SOCCER:
  PSEUDO_THRESHOLD: 0.6
  INTER_DETECTIONS: 16
  INTER_MIN_PAIRS: 8
  MASK: {PATCH_SIZES: [14]}
  LOSS_WEIGHTS: {ADV_IMAGE: 0.0, ADV_INSTANCE: 0.0, ADV_CONSISTENCY: 0.0}  # SADA gained nothing here
  ALIGNMENT: {IMAGE_HIDDEN: 32, INSTANCE_HIDDEN: 64}
