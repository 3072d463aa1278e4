# bdd-mini: Faster R-CNN trained on the source alone.
_BASE_: [../base/faster_rcnn.yaml, ../parts/short_rcnn.yaml, ../parts/bdd_mini.yaml]
