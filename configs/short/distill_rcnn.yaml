# `daod distill --student rcnn` on one GPU. Give TEACHER.LABELLER and the datasets.
_BASE_: [../base/faster_rcnn.yaml, ../parts/short_rcnn.yaml, ../parts/distill_gpu.yaml]
MODEL:
  DETECTOR: PaddedRCNN
  ANCHOR_GENERATOR: {SIZES: [[16], [32], [64], [128], [256]]}
OUTPUT_DIR: output/short_distill_rcnn
