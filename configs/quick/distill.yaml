# `daod distill` on a CPU. Give TEACHER.LABELLER and the datasets.
_BASE_: [../parts/distill_dense.yaml, ../parts/distill_cpu.yaml]
OUTPUT_DIR: output/quick_distill
