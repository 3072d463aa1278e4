# Cityscapes to Foggy Cityscapes (0.02): Deformable DETR without adaptation.
_BASE_: ../base/deformable_detr.yaml
DATASETS:
  TRAIN: [daod_cityscapes_train]
  TEST: [daod_foggy_cityscapes_val]
OUTPUT_DIR: output/cityscapes_to_foggy/detr_source_only
