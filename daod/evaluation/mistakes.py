"""What kind of error each wrong detection, and each object that was not found, is."""

from enum import IntEnum

import numpy as np

from .matching import HIT_IOU, Matching, Pairs, greedy_choice


class Verdict(IntEnum):
    """What became of a detection or of a labelled box."""

    IGNORED = 0
    CORRECT = 1
    MISSED = 2
    WRONG_CLASS = 3
    BADLY_PLACED = 4
    DUPLICATE = 5
    FALSE = 6

    @property
    def key(self) -> str:
        return self.name.lower()

    @property
    def words(self) -> str:
        return self.key.replace("_", " ")


ERRORS = [verdict for verdict in Verdict if verdict > Verdict.CORRECT]


class Mistakes:
    """The verdicts on the detections that score at least `threshold`, and on the labelled boxes.

    After the hits, a spare detection is paired with a spare object: first of another class at an IoU of 0.5,
    then of its own at 0.1. Such a pair is one error. A detection of a class that has no labelled object is
    never false, since nobody may have looked for that class.

    Attributes:
        of_detections: [n] verdicts, in the matching's order.
        of_boxes: [M] verdicts.
        confused: the pairs of the wrong class.
    """

    def __init__(self, matching: Matching, threshold: float) -> None:
        self.matching = matching
        outcomes = matching.outcomes()
        is_kept = matching.scores >= threshold
        is_hit = is_kept & outcomes.is_hit
        self.of_detections = np.where(is_kept & outcomes.is_false, Verdict.FALSE, Verdict.IGNORED)
        self.of_boxes = np.where(matching.is_object(), Verdict.MISSED, Verdict.IGNORED)
        self.of_detections[is_hit] = Verdict.CORRECT
        self.of_boxes[outcomes.partners[is_hit]] = Verdict.CORRECT

        pairs = matching.pairs
        share_class = matching.share_class(pairs)
        is_close = pairs.ious >= HIT_IOU
        self.confused = self._pair_up(pairs.select(~share_class & is_close), Verdict.WRONG_CLASS)
        doubles = pairs.detections[share_class & is_close]
        self.of_detections[doubles[self.of_detections[doubles] == Verdict.FALSE]] = Verdict.DUPLICATE
        self._pair_up(pairs.select(share_class), Verdict.BADLY_PLACED)
        is_unlabelled = matching.object_counts()[matching.classes] == 0
        self.of_detections[is_unlabelled & (self.of_detections == Verdict.FALSE)] = Verdict.IGNORED

    def _pair_up(self, pairs: Pairs, verdict: Verdict) -> Pairs:
        """Give the verdict to those pairs of spare detections and objects that match, best first."""
        is_spare = self.of_detections[pairs.detections] == Verdict.FALSE
        pairs = pairs.select(is_spare & (self.of_boxes[pairs.boxes] == Verdict.MISSED))
        pairs = pairs.select(np.argsort(-self.matching.scores[pairs.detections], kind="stable"))
        matched = greedy_choice(pairs, reusable=self.matching.dataset.crowd)
        self.of_detections[matched.detections] = verdict
        self.of_boxes[matched.boxes] = verdict
        return matched

    def by_class(self) -> np.ndarray:
        """[classes, verdicts] counts. A pair counts for its object's class."""
        dataset = self.matching.dataset
        return self._counts(dataset.box_classes, self.matching.classes, len(dataset.classes))

    def by_image(self) -> np.ndarray:
        """[images, verdicts] counts."""
        dataset = self.matching.dataset
        return self._counts(dataset.box_images, self.matching.images, len(dataset))

    def _counts(self, box_groups: np.ndarray, detection_groups: np.ndarray, groups: int) -> np.ndarray:
        counts = np.zeros((groups, len(Verdict)), dtype=int)
        is_unpaired = np.isin(self.of_detections, [Verdict.DUPLICATE, Verdict.FALSE])
        np.add.at(counts, (box_groups, self.of_boxes), 1)
        np.add.at(counts, (detection_groups[is_unpaired], self.of_detections[is_unpaired]), 1)
        return counts

    def confusions(self) -> list[tuple[int, int, int]]:
        """Each true class, the class that it was taken for, and how often. The commonest come first."""
        true = self.matching.dataset.box_classes[self.confused.boxes]
        predicted = self.matching.classes[self.confused.detections]
        kinds, counts = np.unique(np.column_stack([true, predicted]), axis=0, return_counts=True)
        order = np.argsort(-counts, kind="stable")
        return [tuple(row) for row in np.column_stack([kinds, counts])[order].tolist()]
