# Cityscapes to BDD100K daytime: distillation after DINO Teacher. Train distill_teacher.yaml first.
_BASE_: ../parts/distill_benchmark.yaml
DATASETS:
  TRAIN: [daod_cityscapes_7class_train]
  TARGET: [daod_bdd100k_daytime_train]
  TEST: [daod_bdd100k_daytime_val]
TEACHER:
  LABELLER: output/cityscapes_to_bdd100k/distill_teacher/model_final.pth
OUTPUT_DIR: output/cityscapes_to_bdd100k/distill
