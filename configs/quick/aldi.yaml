# ALDI++ for two CPU cores. Give the datasets on the command line.
_BASE_: [../base/aldi.yaml, ../parts/quick_rcnn.yaml]
INPUT:
  SOURCE_AUG: {BLUR_SIGMA: [0.1, 1.0]}
  TARGET_AUG: {BLUR_SIGMA: [0.1, 1.0]}
ALDI:
  PSEUDO_THRESHOLD: 0.5  # so young a teacher puts few objects above 0.8
  MASK: {PATCH_SIZES: [8]}  # larger ones hide whole objects
OUTPUT_DIR: output/quick_aldi
