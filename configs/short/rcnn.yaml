# daod's Faster R-CNN recipe for minutes on one GPU. `daod adapt --method rcnn` starts from this.
_BASE_: [../base/rcnn.yaml, ../parts/short_rcnn.yaml]
