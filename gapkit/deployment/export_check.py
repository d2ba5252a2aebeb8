"""Comparing an exported model's predictions with gapkit's own."""

from collections.abc import Iterator

import cv2
import numpy as np

from gapkit.annotations.boxes import Boxes
from gapkit.annotations.frame import Labels
from gapkit.annotations.geometry import Size
from gapkit.tasks.error_analysis import overlaps

MIN_IOU, MAX_SCORE_CHANGE = 0.9, 0.02
MIN_SCORE, MAX_BOXES = 0.04, 100  # Fainter ones come and go at the limits of NMS.


def random_pictures(sizes: list[Size]) -> Iterator[np.ndarray]:
    """Random discs of many sizes and colours, some of which a detector takes for objects."""
    rng = np.random.default_rng(0)
    for size in sizes:
        picture = np.full((*size[::-1], 3), rng.integers(256, size=3), np.uint8)
        for radius in np.geomspace(max(size) / 5, max(size) / 100 + 1, 150):
            centre, colour = rng.integers(size).tolist(), rng.integers(256, size=3).tolist()
            cv2.circle(picture, centre, round(radius), colour, -1, cv2.LINE_AA)
        yield cv2.GaussianBlur(picture, None, 1)  # type: ignore[call-overload]


def _found_in(boxes: Boxes, others: Boxes) -> np.ndarray:
    boxes = boxes[np.argsort(-boxes.scores)[:MAX_BOXES]]
    boxes = boxes[boxes.scores >= MIN_SCORE]
    is_same = (overlaps(boxes, others) >= MIN_IOU) & (boxes.classes[:, None] == others.classes)
    return (is_same & (abs(boxes.scores[:, None] - others.scores) <= MAX_SCORE_CHANGE)).any(1)


def agreement(ours: Labels, theirs: Labels) -> np.ndarray:
    """For each pixel, or each box of either prediction, whether the other has it too."""
    if isinstance(ours, Boxes) and isinstance(theirs, Boxes):
        return np.concatenate([_found_in(ours, theirs), _found_in(theirs, ours)])
    return np.ravel(ours == theirs)
