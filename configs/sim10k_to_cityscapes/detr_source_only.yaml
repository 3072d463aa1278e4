# Sim10k to Cityscapes (cars): Deformable DETR without adaptation.
_BASE_: ../base/deformable_detr.yaml
DATASETS:
  TRAIN: [daod_sim10k]
  TEST: [daod_cityscapes_car_val]
SOLVER:
  STEPS: (50000,)
  MAX_ITER: 62500
OUTPUT_DIR: output/sim10k_to_cityscapes/detr_source_only
