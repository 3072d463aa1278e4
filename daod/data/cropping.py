"""Training windows for images that are too large for a step."""

import numpy as np
from detectron2.data import transforms as T

_SHARE_ON_OBJECTS = 0.75  # the others fall anywhere, so that empty ground is learnt too


class CropAroundObjects(T.Augmentation):
    """A window of a fixed size that usually holds an object. Random ones would mostly miss sparse objects.

    Args:
        size: the window's height and width in pixels. A smaller image stays whole.
    """

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.size = size

    def get_transform(self, image: np.ndarray, boxes: np.ndarray) -> T.Transform:
        """For an image [H, W, 3] and its boxes [n, 4], of which an unlabelled image has none."""
        extent = np.array([image.shape[1], image.shape[0]])
        window = np.minimum([self.size[1], self.size[0]], extent)
        if len(boxes) and np.random.rand() < _SHARE_ON_OBJECTS:
            box = boxes[np.random.randint(len(boxes))]
            slack = window - (box[2:] - box[:2])
            corner = box[:2] - np.random.rand(2) * slack
        else:
            corner = np.random.rand(2) * (extent - window)
        x, y = np.clip(corner.round(), 0, extent - window).astype(int).tolist()
        return T.CropTransform(x, y, *window.tolist())
