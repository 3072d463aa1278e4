# daod's own recipe for minutes on one GPU. `daod adapt` starts from this.
_BASE_: [../base/default.yaml, ../parts/short_rcnn.yaml]
