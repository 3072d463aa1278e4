# bdd-mini: Deformable DETR trained on the source alone.
_BASE_: [../base/deformable_detr.yaml, ../parts/short_detr.yaml, ../parts/bdd_mini.yaml]
SOLVER:
  STEPS: (8000,)
