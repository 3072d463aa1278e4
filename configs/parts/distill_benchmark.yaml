# A benchmark's student: the source-only Faster R-CNN R50-FPN, on whole images. The schedule is daod's own.
_BASE_: [../base/faster_rcnn.yaml, ../base/distill.yaml]
MODEL:
  DETECTOR: PaddedRCNN
INPUT:
  MIN_SIZE_TRAIN: (640, 672, 704, 736, 768, 800)
SOLVER:
  IMS_PER_BATCH: 4
  TARGET_IMS_PER_BATCH: 4
  BASE_LR: 0.01
  WARMUP_FACTOR: 0.01
  MAX_ITER: 40000
  CLIP_GRADIENTS: {ENABLED: true, CLIP_VALUE: 10.0}
TEACHER:
  LABELLED_IMAGES: 100000  # all
