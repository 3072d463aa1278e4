# MRT for minutes on one GPU. `daod adapt` starts from this.
_BASE_: [../base/mrt.yaml, ../parts/short_detr.yaml]
