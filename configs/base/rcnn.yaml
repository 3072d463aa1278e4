# daod's Faster R-CNN recipe, `daod adapt --method rcnn`: ALDI's stages and distillation, with source images
# in the target's style and milder augmentation. docs/adapt.md gives the reasons.
_BASE_: aldi.yaml
RECIPE: Faster R-CNN recipe
MODEL:
  WEIGHTS: timm/resnet50.tv_in1k
INPUT:
  SOURCE_AUG: {TARGET_STYLE_PROB: 0.6, JITTER_PROB: 0.5, GREY_PROB: 0.1, BLUR_PROB: 0.0}
  TARGET_AUG: {GREY_PROB: 0.1, BLUR_PROB: 0.3, BLUR_SIGMA: [0.1, 1.0]}
SOLVER:
  IMS_PER_BATCH: 8
  ACCUMULATION_STEPS: 1
  BASE_LR: 0.02
  CLIP_GRADIENTS: {ENABLED: true, CLIP_VALUE: 5.0}
TEACHER:
  BURN_IN: 0.4
ALDI:
  PSEUDO_THRESHOLD: 0.5
  BURN_IN_IMS_PER_BATCH: 0
  ERASURES: []
  MASK: {PATCH_SIZES: [8, 16], RATIO: 0.3}
  LOSS_WEIGHTS: {SUPERVISED: 1.0}
