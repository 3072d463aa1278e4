# SOCCER on a frozen DINOv2, for two CPU cores. `daod adapt --method soccer` starts from this.
_BASE_: [../base/soccer_dinov2.yaml, ../parts/quick_dinov2.yaml]
OUTPUT_DIR: output/quick_soccer_dinov2
