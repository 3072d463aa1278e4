# Cityscapes to Foggy Cityscapes (0.02): Deformable DETR trained on the target's own labels.
_BASE_: detr_source_only.yaml
DATASETS:
  TRAIN: [daod_foggy_cityscapes_train]
OUTPUT_DIR: output/cityscapes_to_foggy/detr_oracle
