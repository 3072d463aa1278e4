# `daod distill --student rcnn` on a CPU. Give TEACHER.LABELLER and the datasets.
_BASE_: [../base/faster_rcnn.yaml, ../parts/quick_rcnn.yaml, ../parts/distill_cpu.yaml]
MODEL:
  DETECTOR: PaddedRCNN
  ROI_HEADS: {BATCH_SIZE_PER_IMAGE: 48}
  RPN: {BATCH_SIZE_PER_IMAGE: 128, PRE_NMS_TOPK_TRAIN: 100, POST_NMS_TOPK_TRAIN: 100}
SOLVER:
  MAX_ITER: 3000
  LR_FACTORS: [[bottom_up, 0.2]]
OUTPUT_DIR: output/quick_distill_rcnn
