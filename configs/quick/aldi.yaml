# ALDI++ for two CPU cores. Give the datasets on the command line.
_BASE_: [../base/aldi.yaml, ../parts/quick_rcnn.yaml]
INPUT:
  SOURCE_AUG: {BLUR_SIGMA: [0.1, 1.0]}
  TARGET_AUG: {BLUR_SIGMA: [0.1, 1.0]}
ALDI:
  MASK: {PATCH_SIZES: [16]}
OUTPUT_DIR: output/quick_aldi
