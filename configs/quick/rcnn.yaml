# daod's Faster R-CNN recipe for two CPU cores. Give the datasets on the command line.
_BASE_: [../base/rcnn.yaml, ../parts/quick_rcnn.yaml]
OUTPUT_DIR: output/quick_rcnn
