"""COCO's curve of precision over recall, for a test set whose images may count several times."""

import numpy as np
import torch
from scipy.sparse import csr_array

from .matching import Matching, Outcomes

RECALLS = np.linspace(0, 1, 101)


class ClassRanking:
    """One class's hits from the best down, and the false detections between them.

    Args:
        outcomes: the matching's, at one IoU and size.
        kind: the class's index.
    """

    def __init__(self, matching: Matching, outcomes: Outcomes, kind: int) -> None:
        rows = matching.class_rows(kind)
        images = matching.images[rows]
        is_hit = outcomes.is_hit[rows]
        is_false = outcomes.is_false[rows]
        self._hit_images = images[is_hit]
        starts = np.append(0, is_false.cumsum()[is_hit])
        false_images = images[is_false][: starts[-1]]
        # [hits, images]: how many false detections each image has between this hit and the one before.
        self._false_before = csr_array(
            (np.ones(len(false_images), np.float32), false_images, starts),
            shape=(len(self._hit_images), len(matching.dataset)),
        )

    def precision(self, weights: np.ndarray, objects: np.ndarray) -> np.ndarray:
        """[R, 101]: the best precision at or beyond each of `RECALLS`; NaN without objects.

        Args:
            weights: [images, R] float32, how often each image counts in each of R samples of the test set.
            objects: [R], the class's objects in each sample.
        """
        hits = weights[self._hit_images].T.astype(np.float64, order="C").cumsum(1)
        false = (self._false_before @ weights).T.astype(np.float64, order="C").cumsum(1)
        # The last column stands for the recalls that are never reached.
        precision = np.pad(hits / np.maximum(hits + false, 1), ((0, 0), (0, 1)))
        best_beyond = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
        recall = torch.from_numpy(hits / np.maximum(objects, 1)[:, None])
        reached = torch.searchsorted(recall, torch.from_numpy(RECALLS).repeat(len(recall), 1)).numpy()
        return np.where(objects[:, None] > 0, np.take_along_axis(best_beyond, reached, 1), np.nan)
