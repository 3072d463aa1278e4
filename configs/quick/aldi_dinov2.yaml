# ALDI++ on a frozen DINOv2, for two CPU cores. `daod adapt --method aldi` starts from this.
_BASE_: [../base/aldi_dinov2.yaml, ../parts/quick_dinov2.yaml]
OUTPUT_DIR: output/quick_aldi_dinov2
