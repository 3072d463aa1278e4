# Cityscapes to BDD100K daytime: Deformable DETR without adaptation.
_BASE_: ../base/deformable_detr.yaml
DATASETS:
  TRAIN: [daod_cityscapes_7class_train]
  TEST: [daod_bdd100k_daytime_val]
SOLVER:
  STEPS: (22260,)
  MAX_ITER: 29680
OUTPUT_DIR: output/cityscapes_to_bdd100k/detr_source_only
