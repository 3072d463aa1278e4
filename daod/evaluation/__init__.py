"""Scores and pictures."""

from .coco import Score, evaluate, score_detections
from .pictures import draw_boxes, save_picture, tile

__all__ = ["Score", "draw_boxes", "evaluate", "save_picture", "score_detections", "tile"]
