# ALDI++ on a frozen DINOv2, for minutes on one GPU. `daod adapt --method aldi` starts from this.
_BASE_: [../base/aldi_dinov2.yaml, ../parts/short_dinov2.yaml]
