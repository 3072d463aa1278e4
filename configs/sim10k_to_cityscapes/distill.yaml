# Sim10k to Cityscapes (cars): distillation after DINO Teacher. Train distill_teacher.yaml first.
_BASE_: ../parts/distill_benchmark.yaml
DATASETS:
  TRAIN: [daod_sim10k]
  TARGET: [daod_cityscapes_car_train]
  TEST: [daod_cityscapes_car_val]
TEACHER:
  LABELLER: output/sim10k_to_cityscapes/distill_teacher/model_final.pth
OUTPUT_DIR: output/sim10k_to_cityscapes/distill
