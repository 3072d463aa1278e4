# ALDI++ on a frozen DINOv2. docs/paper_results.md has the measurements behind these settings.
_BASE_: [aldi.yaml, ../parts/dinov2_rcnn.yaml]
ALDI:
  PSEUDO_THRESHOLD: 0.5
  MIN_POSITIVES: 16
  BURN_IN_IMS_PER_BATCH: 0
  ERASURES: []  # they would change the pixels, whose features are cached
  MASK: {PATCH_SIZES: [14]}
