# `daod distill` on one GPU. Give TEACHER.LABELLER and the datasets.
_BASE_: [../parts/distill_dense.yaml, ../parts/distill_gpu.yaml]
OUTPUT_DIR: output/short_distill
