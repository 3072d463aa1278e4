# MRT for minutes on one GPU. `daod adapt` starts from this with a ResNet's weights.
_BASE_: [../base/mrt.yaml, ../parts/short_detr.yaml]
