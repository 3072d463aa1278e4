"""Label files that are not read, recognised so that the error can say what to export instead."""

import re
from collections.abc import Sequence

from ...errors import DaodError
from .files import ends

_SNIFFED_FILES = 20
# What a file is, and the patterns that it has all of.
_FORMATS = {
    "Label Studio's own JSON": [
        rb'\A\[|"task"\s*:',
        rb'"(rectanglelabels|polygonlabels|original_width)"\s*:|"result"\s*:\s*\[',
    ],
    "LabelMe's own JSON": [rb'"shapes"\s*:', rb'"imagePath"\s*:'],
    "Create ML's JSON": [rb"\A\[", rb'"coordinates"\s*:'],
    "the VGG Image Annotator's own JSON": [rb'"shape_attributes"\s*:'],
    "Supervisely's own JSON": [rb'"classTitle"\s*:'],
    "CVAT's own XML": [rb"\A(<\?[^>]*>\s*)?<annotations[\s>]", rb"<(image|track) "],
}
_RESULTS = [rb"\A\[", rb'"image_id"\s*:', rb'"bbox"\s*:']


def refuse_foreign(files: Sequence[str]) -> None:
    for file in files[:_SNIFFED_FILES]:
        content = ends(file)
        for name, patterns in _FORMATS.items():
            if all(re.search(pattern, content) for pattern in patterns):
                raise DaodError(f"{file}: this is {name}: export as COCO, Pascal VOC or YOLO")
        if all(re.search(pattern, content) for pattern in _RESULTS):
            raise DaodError(
                f"{file}: this is a list of boxes alone; a COCO file also lists images and categories"
            )
