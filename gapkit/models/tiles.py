"""Merging what a model finds in the tiles of a large frame."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely

from gapkit.annotations.boxes import Boxes
from gapkit.annotations.geometry import Window, cut, nearest, size_of, windows, working_size
from gapkit.formats.images.resizing import resize
from gapkit.models.evaluator import Model

SAME_OBJECT = 0.6  # of the smaller box, as one may be the part that a tile's edge cut off
EDGE_PX, BOXES_A_QUERY = 2, 4096


def _merged(found: Sequence[tuple[Window, Boxes]], frame: tuple[int, int]) -> Boxes:
    """Where tiles overlap, a whole box wins over a cut one, and else the surer."""
    parts, cuts = [], []
    for window, boxes in found:
        parts.append(boxes := boxes.moved(shift=window[:2]))
        inner = np.not_equal(window, (0, 0, *frame))
        cuts.append((((boxes.corners - window) * [1, 1, -1, -1] < EDGE_PX) & inner).any(1))
    every, tile = Boxes.joined(parts), np.repeat(range(len(parts)), list(map(len, parts)))
    order = np.argsort(-every.scores * np.where(np.concatenate(cuts), 0.5, 1), kind="stable")
    every, tile, kept = every[order], tile[order], np.ones(len(order), bool)
    shapes, areas = shapely.box(*every.corners.T), every.sides.prod(1)
    index = shapely.STRtree(shapes)
    for start in range(0, len(shapes), BOXES_A_QUERY):
        block, later = index.query(shapes[start : start + BOXES_A_QUERY])
        first = block + start
        rivals = (first < later) & (tile[first] != tile[later])
        rivals &= every.classes[first] == every.classes[later]
        first, later = first[rivals], later[rivals]
        ours, theirs = every.corners[first], every.corners[later]
        shared = np.minimum(ours[:, 2:], theirs[:, 2:]) - np.maximum(ours[:, :2], theirs[:, :2])
        same = shared.prod(1) > SAME_OBJECT * np.minimum(areas[first], areas[later])
        # The pairs come in the order of their first box, which is the order of rank.
        for winner, loser in zip(first[same].tolist(), later[same].tolist(), strict=True):
            kept[loser] &= not kept[winner]
    return every[kept]


@dataclass(frozen=True)
class Tiled:
    """A model that takes a frame of any size at its own resolution."""

    model: Model
    side: int

    def _small(self, picture: np.ndarray) -> Boxes | np.ndarray:
        """Enlarged to a tile, as in training."""
        found = self.model.predict(
            larger := resize(picture, working_size(size_of(picture), self.side))
        )
        return (
            found.moved(np.divide(size_of(picture), size_of(larger)))
            if isinstance(found, Boxes)
            else found
        )

    def predict(self, picture: np.ndarray) -> Boxes | np.ndarray:
        if not (own := windows(frame := size_of(picture), self.side)):
            return self._small(picture)
        boxes, classes = [], np.zeros(picture.shape[:2], np.uint8)
        depths = np.full(picture.shape[:2], -1, np.int16)
        for window in own:
            found = self.model.predict(tile := cut(picture, window))
            if isinstance(found, Boxes):
                boxes.append((window, found.clipped(size_of(tile))))
                continue
            # Each pixel is the answer of the tile in which it lies deepest.
            rows, columns = (np.minimum(np.arange(n), np.arange(n)[::-1]) for n in tile.shape[:2])
            depth, place = (
                np.minimum.outer(rows, columns),
                np.s_[window[1] : window[3], window[0] : window[2]],
            )
            answer = nearest(found if found.ndim == 2 else found.argmax(0), size_of(tile))
            classes[place] = np.where(depth > depths[place], answer, classes[place])
            depths[place] = np.maximum(depth, depths[place])
        return _merged(boxes, frame) if boxes else classes
