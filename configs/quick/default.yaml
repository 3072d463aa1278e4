# daod's own recipe for two CPU cores. Give the datasets on the command line.
_BASE_: [../base/default.yaml, ../parts/quick_rcnn.yaml]
OUTPUT_DIR: output/quick_default
