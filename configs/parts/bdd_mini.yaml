# Listed last: the sizes that suit bdd-mini's 640×360 photographs and their small objects.
MODEL:
  ANCHOR_GENERATOR:
    SIZES: [[16], [32], [64], [128], [256]]
INPUT:
  MIN_SIZE_TRAIN: (288, 312, 336, 360)
  MAX_SIZE_TRAIN: 640
  MIN_SIZE_TEST: 360
  MAX_SIZE_TEST: 640
  SOURCE_AUG: {BLUR_SIGMA: [0.1, 1.0]}
  TARGET_AUG: {BLUR_SIGMA: [0.1, 1.0]}
SOCCER:
  MASK: {PATCH_SIZES: [8]}
