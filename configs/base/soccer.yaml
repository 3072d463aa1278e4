# SOCCER as in its paper (row H of Table 4). daod/methods/soccer/config.py holds the method's own defaults.
_BASE_: faster_rcnn.yaml
MODEL:
  META_ARCHITECTURE: SOCCER
INPUT:
  TARGET_AUG:
    # The authors' logged run always blurs and never jitters. Their intent was 0.5 and 0.8.
    BLUR_PROB: 1.0
    BLUR_SIGMA: (0.15, 1.15)
    JITTER_PROB: 0.0
    JITTER: (0.2, 0.2, 0.2, 0.2)
SOCCER:
  INTER_BACKGROUND: false  # the paper pairs objects
