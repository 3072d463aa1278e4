# Cityscapes to BDD100K daytime: the model that labels the target for distill.yaml.
_BASE_: ../parts/distill_teacher.yaml
DATASETS:
  TRAIN: [daod_cityscapes_7class_train]
  TEST: [daod_bdd100k_daytime_val]
OUTPUT_DIR: output/cityscapes_to_bdd100k/distill_teacher
