# MRT on a frozen DINOv2, for minutes on one GPU. `daod adapt --method mrt` starts from this.
_BASE_: [../base/mrt_dinov2.yaml, ../parts/short_dinov2.yaml]
