"""The papers' benchmarks, read from their official downloads under $DETECTRON2_DATASETS."""

from .names import BENCHMARKS, register_benchmarks

__all__ = ["BENCHMARKS", "register_benchmarks"]
