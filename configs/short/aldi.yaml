# ALDI++ for minutes on one GPU. `daod adapt` starts from this.
_BASE_: [../base/aldi.yaml, ../parts/short_rcnn.yaml]
