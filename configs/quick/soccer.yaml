# SOCCER for two CPU cores. Give the datasets on the command line.
_BASE_: [../base/soccer.yaml, ../parts/quick_rcnn.yaml]
INPUT:
  SOURCE_AUG:
    JITTER_PROB: 0.8
    JITTER: (0.5, 0.4, 0.4, 0.0)
  TARGET_AUG:
    BLUR_PROB: 0.5
    BLUR_SIGMA: (0.15, 0.6)
SOCCER:
  PSEUDO_THRESHOLD: 0.5  # so young a teacher puts few cars and almost no people above 0.8
  INTER_DETECTIONS: 32
  INTER_MIN_PAIRS: 8
  MASK:
    PATCH_SIZES: (8,)  # larger ones hide whole objects
  ALIGNMENT:
    IMAGE_HIDDEN: 64
    INSTANCE_HIDDEN: 128
OUTPUT_DIR: output/quick_soccer
