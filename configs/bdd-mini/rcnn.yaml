# bdd-mini: daod's Faster R-CNN recipe. tools/adaptation_table.py gives the datasets.
_BASE_: [../short/rcnn.yaml, ../parts/bdd_mini.yaml]
