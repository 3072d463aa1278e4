# Deformable DETR on the source alone, for two CPU cores. Give the datasets on the command line.
_BASE_: mrt.yaml
MODEL:
  META_ARCHITECTURE: DeformableDETR
INPUT:
  SOURCE_AUG: {JITTER_PROB: 0.0, GREY_PROB: 0.0, BLUR_PROB: 0.0}
SOLVER:
  STEPS: (2800,)
  GAMMA: 0.25
TEACHER:
  BURN_IN: 0.8
OUTPUT_DIR: output/quick_detr_source_only
