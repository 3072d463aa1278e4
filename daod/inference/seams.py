"""One whole box for each object, from the detections of overlapping tiles."""

from collections import defaultdict

import numpy as np

from ..data.regions import areas, clipped
from .tiles import Tiles

# As shares of a tile's shorter side: how near to a seam a box counts as cut, and how much farther from
# its seams another tile must see a box to be left to report it.
_SEAM = 0.02
_BETTER_VIEW = 0.03
_LEAST_AGREEMENT = 0.5  # the IoU of two boxes of one object, where both tiles see it
# A tile that shows less than the first share of an object may take a part of it for another object. Such a
# box lies within the object by the second share, and covers the third of what the tile shows of it.
_WHOLE = 0.9
_WITHIN = 0.8
_LARGE_PART = 0.1


def merged(tiles: Tiles, found: list[np.ndarray], threshold: float) -> np.ndarray:
    """Each object once and whole.

    Args:
        found: for each tile, its detections [n, 6]: a box in the image's pixels, a score and a class.
            Those under the `threshold` only serve to complete others.
    Returns:
        [m, 6], best first.
    """
    found = [own[_is_to_report(tiles, tile, own[:, :4])] for tile, own in enumerate(found)]
    pieces = _Pieces(tiles, found)
    objects = []
    # By tile and class, the boxes so far that the tile shows only in part.
    cut_objects: dict[tuple[int, float], list[np.ndarray]] = defaultdict(list)
    for piece in np.argsort(-pieces.scores, kind="stable"):
        if pieces.scores[piece] < threshold:
            break
        box = pieces.completed(piece) if pieces.is_free[piece] else None
        tile = pieces.owners[piece]
        kind = pieces.classes[piece]
        if box is None or _is_a_part(box, cut_objects[tile, kind], tiles.regions[tile]):
            continue
        objects.append([*box, pieces.scores[piece], kind])
        for other in tiles.touching(box):
            if areas(clipped(box, tiles.regions[other])) < _WHOLE * areas(box):
                cut_objects[other, kind].append(box)
    return np.array(objects).reshape(-1, 6)


def _is_to_report(tiles: Tiles, tile: int, boxes: np.ndarray) -> np.ndarray:
    """[n] bool: which of a tile's boxes no other tile is better placed to see."""
    zoom = tiles.zooms[tile]
    others = tiles.touching(tiles.regions[tile])
    clearance = tiles.clearances(boxes[:, None], others).min(2)  # [n, others]
    own = tiles.clearances(boxes, np.array(tile)).min(1)
    best_of_layer = clearance[:, tiles.zooms[others] == zoom].max(1)
    is_small = (boxes[:, 2:] - boxes[:, :2] < tiles.finer_overlap(tile)).all(1)
    return (best_of_layer <= own + _BETTER_VIEW) & ~is_small


def _is_a_part(box: np.ndarray, cut_objects: list[np.ndarray], region: np.ndarray) -> bool:
    """Whether a box is only a large part of an object that its tile's `region` cuts, like a car's bonnet."""
    others = np.array(cut_objects).reshape(-1, 4)
    is_within = areas(clipped(others, box)) > _WITHIN * areas(box)
    return bool((is_within & (areas(box) > _LARGE_PART * areas(clipped(others, region)))).any())


class _Pieces:
    """The tiles' detections, each of which goes into at most one object."""

    def __init__(self, tiles: Tiles, found: list[np.ndarray]) -> None:
        self.tiles = tiles
        rows = np.concatenate(found)
        self.boxes = rows[:, :4]
        self.scores = rows[:, 4]
        self.classes = rows[:, 5]
        counts = [len(own) for own in found]
        self.owners = np.repeat(np.arange(len(found)), counts)
        self.by_tile = np.split(np.arange(len(rows)), np.cumsum(counts)[:-1])
        self.is_cut = tiles.clearances(self.boxes, self.owners) < _SEAM  # [n, 4], for each side
        self.is_free = np.ones(len(rows), bool)

    def completed(self, first: int) -> np.ndarray | None:
        """The box of a piece's object, which takes its pieces from the other tiles. None if it stays cut."""
        members = [first]
        box = self.boxes[first]
        seen = self.tiles.regions[self.owners[first]]
        while (piece := self._next_piece(members, box, seen)) is not None:
            members.append(piece)
            if (clipped(self.boxes[piece], seen) != self.boxes[piece]).any():
                box = _around(box, self.boxes[piece])
            seen = _around(seen, self.tiles.regions[self.owners[piece]])
        self.is_free[members] = False
        return None if self.is_cut[members].all(0).any() else box

    def _next_piece(self, members: list[int], box: np.ndarray, seen: np.ndarray) -> int | None:
        """A further tile's piece that agrees with the `box` so far, within the region `seen` so far."""
        tiles = np.setdiff1d(self.tiles.touching(box), self.owners[members])
        if not len(tiles):
            return None
        pieces = np.concatenate([self.by_tile[tile] for tile in tiles])
        pieces = pieces[self.is_free[pieces] & (self.classes[pieces] == self.classes[members[0]])]
        ours = clipped(box, self.tiles.regions[self.owners[pieces]])
        theirs = clipped(self.boxes[pieces], seen)
        shared = areas(clipped(ours, theirs))
        agrees = shared > _LEAST_AGREEMENT * (areas(ours) + areas(theirs) - shared)
        if not agrees.any():
            return None
        pieces = pieces[agrees]
        # The finest layer places boxes best.
        return int(pieces[np.lexsort([-self.scores[pieces], self.tiles.zooms[self.owners[pieces]]])[0]])


def _around(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.append(np.minimum(first[:2], second[:2]), np.maximum(first[2:], second[2:]))
