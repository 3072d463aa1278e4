# Adapting a model of the default recipe without its source, on two CPU cores.
_BASE_: [default.yaml, ../parts/source_free_dense.yaml]
INPUT:
  VIEWS: {TARGET_COUNT: 1000}
OUTPUT_DIR: output/quick_source_free_dense
