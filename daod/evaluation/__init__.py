"""Scores and pictures."""

from .coco import Score, score_detections
from .detections import score_detector
from .pictures import draw_boxes, save_picture, tile

__all__ = ["Score", "draw_boxes", "save_picture", "score_detections", "score_detector", "tile"]
