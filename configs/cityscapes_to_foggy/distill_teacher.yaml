# Cityscapes to Foggy Cityscapes (0.02): the model that labels the target for distill.yaml.
_BASE_: ../parts/distill_teacher.yaml
DATASETS:
  TRAIN: [daod_cityscapes_train]
  TEST: [daod_foggy_cityscapes_val]
OUTPUT_DIR: output/cityscapes_to_foggy/distill_teacher
