# Cityscapes to Foggy Cityscapes (0.02): distillation after DINO Teacher. Train distill_teacher.yaml first.
_BASE_: ../parts/distill_benchmark.yaml
DATASETS:
  TRAIN: [daod_cityscapes_train]
  TARGET: [daod_foggy_cityscapes_train]
  TEST: [daod_foggy_cityscapes_val]
TEACHER:
  LABELLER: output/cityscapes_to_foggy/distill_teacher/model_final.pth
OUTPUT_DIR: output/cityscapes_to_foggy/distill
