# Sim10k to Cityscapes (cars): the model that labels the target for distill.yaml.
_BASE_: ../parts/distill_teacher.yaml
DATASETS:
  TRAIN: [daod_sim10k]
  TEST: [daod_cityscapes_car_val]
OUTPUT_DIR: output/sim10k_to_cityscapes/distill_teacher
