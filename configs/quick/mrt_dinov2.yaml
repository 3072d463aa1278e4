# MRT on a frozen DINOv2, for two CPU cores. `daod adapt --method mrt` starts from this.
_BASE_: [../base/mrt_dinov2.yaml, ../parts/quick_dinov2.yaml]
OUTPUT_DIR: output/quick_mrt_dinov2
