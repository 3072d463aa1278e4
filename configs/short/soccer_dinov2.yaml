# SOCCER on a frozen DINOv2, for minutes on one GPU. `daod adapt --method soccer` starts from this.
_BASE_: [../base/soccer_dinov2.yaml, ../parts/short_dinov2.yaml]
