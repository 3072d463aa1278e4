# Cityscapes to BDD100K daytime: Deformable DETR trained on the target's own labels.
_BASE_: detr_source_only.yaml
DATASETS:
  TRAIN: [daod_bdd100k_daytime_train]
OUTPUT_DIR: output/cityscapes_to_bdd100k/detr_oracle
