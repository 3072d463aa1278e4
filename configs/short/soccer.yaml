# SOCCER for minutes on one GPU. `daod adapt` starts from this.
_BASE_: [../base/soccer.yaml, ../parts/short_rcnn.yaml]
