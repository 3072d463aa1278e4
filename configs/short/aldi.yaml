# ALDI++ for minutes on one GPU. `daod adapt` starts from this with a ResNet's weights.
_BASE_: [../base/aldi.yaml, ../parts/short_rcnn.yaml]
ALDI:
  PSEUDO_THRESHOLD: 0.5  # so young a teacher puts few objects above 0.8
  MASK: {PATCH_SIZES: [16]}
