# Adapting a model of the default recipe without its source, on one GPU.
_BASE_: [default.yaml, ../parts/source_free_dense.yaml]
