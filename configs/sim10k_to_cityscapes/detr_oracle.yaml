# Sim10k to Cityscapes (cars): Deformable DETR trained on the target's own labels.
_BASE_: detr_source_only.yaml
DATASETS:
  TRAIN: [daod_cityscapes_car_train]
OUTPUT_DIR: output/sim10k_to_cityscapes/detr_oracle
