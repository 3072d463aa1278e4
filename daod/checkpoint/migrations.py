"""Bringing the files of earlier releases up to today's layout."""

from collections.abc import Callable
from typing import Any

import yaml
from detectron2.config import CfgNode

from ..modeling.rcnn import padded_names

FORMAT_VERSION = 2


def migrated(content: dict[str, Any]) -> dict[str, Any]:
    """A model file or checkpoint of any version up to today's, in today's layout."""
    for version in range(content["format_version"], FORMAT_VERSION):
        content = _FROM_VERSION[version](content) | {"format_version": version + 1}
    return content


def _from_version_1(content: dict[str, Any]) -> dict[str, Any]:
    is_detr = "query_embed.weight" in content["model"]
    content = content | {"threshold": 0.3 if is_detr else 0.5, "source_statistics": {}, "records": {}}
    if "student" in content:
        # Only a student that was one of Detectron2's own models had this prefix.
        if all(key.startswith("detector.") for key in content["student"]):
            content["student"] = {
                key.removeprefix("detector."): tensor for key, tensor in content["student"].items()
            }
    else:  # the config named Detectron2's Faster R-CNN in place of daod's
        content["config"] = padded_names(CfgNode(yaml.safe_load(content["config"]))).dump()
    return content


_FROM_VERSION: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {1: _from_version_1}
