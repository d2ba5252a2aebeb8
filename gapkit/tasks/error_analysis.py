"""Where a model errs: confusions, accuracy by object size, and precision against recall."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import cv2
import numpy as np

from gapkit.annotations.boxes import Boxes
from gapkit.tasks import metrics
from gapkit.tasks.metrics import CONFIDENCE_THRESHOLD, class_mean, plain_number, ratio

MATCH_IOU = 0.5
SIZE_NAMES = ("small", "medium", "large")
MIN_REGION_PX = 16  # smaller regions of a mask are specks at an object's edge
THRESHOLDS = np.arange(2, 100) / 100


@dataclass(frozen=True)
class Curves:
    """Each (thresholds, classes), with NaN where there is nothing to count."""

    precision: np.ndarray
    recall: np.ndarray

    @property
    def mean_f1(self) -> np.ndarray:
        precision, recall = np.nan_to_num(self.precision), self.recall
        return class_mean(2 * precision * recall / np.maximum(precision + recall, 1e-12))


def _size_ranges(sides: np.ndarray) -> Iterator[tuple[dict[str, Any], np.ndarray]]:
    """Split the objects into thirds by size. Yield each one's table row and its members."""
    thirds = np.quantile(sides if len(sides) else 0, [1 / 3, 2 / 3]).searchsorted(sides)
    for third, name in enumerate(SIZE_NAMES):
        if (members := thirds == third).any():
            ends = [round(float(end(sides[members])), 1) for end in (np.min, np.max)]
            yield {"size": name, "side_px": ends, "objects": int(members.sum())}, members


class ErrorAnalysis(ABC):
    """Gathers the errors of one model, an image at a time."""

    unit: ClassVar[str]  # what a confusion matrix counts

    def __init__(self, classes: int) -> None:
        self.classes = classes

    @abstractmethod
    def add(self, truth: Any, predicted: Any) -> np.ndarray:
        """Return the image's confusion matrix, with true classes in rows and background first."""

    @abstractmethod
    def by_size(self) -> list[dict[str, Any]]:
        """Return the metrics of the smallest, the middle and the largest third of the objects."""

    def curves(self) -> Curves | None:
        """Return precision and recall at each of `THRESHOLDS`, if predictions have confidences."""
        return None


def overlaps(first: Boxes, second: Boxes) -> np.ndarray:
    """Return the IoU of each pair. An ignore region of `second` counts whatever lies inside it."""
    from pycocotools.mask import iou

    spans = (np.hstack([boxes.corners[:, :2], boxes.sides]) for boxes in (first, second))
    return np.reshape(iou(*spans, (second.scores == 0).tolist()), (len(first), len(second)))


def _matches(predicted: Boxes, truth: Boxes, same_class: bool) -> tuple[np.ndarray, np.ndarray]:
    """Match greedily, by confidence. Return each box's object or -1, and whether it is ignored."""
    table, found = overlaps(predicted, truth), np.full(len(predicted), -1)
    is_alike, is_object = predicted.classes[:, None] == truth.classes, truth.scores > 0
    is_close = table >= MATCH_IOU
    # A box of the right class takes its object before any box of a wrong class may.
    for allowed in [is_alike] if same_class else [is_alike, ~is_alike]:
        free = table * (is_close & allowed & is_object) * (found < 0)[:, None]
        free[:, found[found >= 0]] = 0
        for row in sorted(np.flatnonzero(free.any(1)), key=lambda row: -predicted.scores[row]):
            if free[row, best := free[row].argmax()]:
                found[row], free[:, best] = best, 0
    return found, (found < 0) & (is_close & is_alike & ~is_object).any(1)


class BoxErrors(ErrorAnalysis):
    unit = "objects"

    def __init__(self, classes: int) -> None:
        super().__init__(classes)
        self.pairs: list[tuple[Boxes, Boxes]] = []

    def add(self, truth: Boxes, predicted: Boxes) -> np.ndarray:
        self.pairs.append((truth, predicted))
        predicted = predicted[predicted.scores >= CONFIDENCE_THRESHOLD]
        found, ignored = _matches(predicted, truth, same_class=False)
        matrix = np.zeros((self.classes + 1, self.classes + 1), int)
        rows = np.append(truth.classes, -1)[found] + 1
        np.add.at(matrix, (rows[~ignored], predicted.classes[~ignored] + 1), 1)
        missed = (truth.scores > 0) & ~np.isin(np.arange(len(truth)), found)
        np.add.at(matrix, (truth.classes[missed] + 1, 0), 1)
        return matrix

    def _objects(self) -> Boxes:
        return Boxes.joined(truth[truth.scores > 0] for truth, _ in self.pairs)

    def by_size(self) -> list[dict[str, Any]]:
        areas = self._objects().sides.prod(1)
        thirds = list(_size_ranges(np.sqrt(areas)))
        between = ((areas[a].max() + areas[b].min()) / 2 for (_, a), (_, b) in pairwise(thirds))
        for (row, _), limits in zip(thirds, pairwise([0, *between, np.inf]), strict=False):
            score = metrics.score_boxes(self.pairs, self.classes, limits)
            row |= {name: plain_number(class_mean(v)) for name, v in score.by_class.items()}
        return [row for row, _ in thirds]

    def curves(self) -> Curves:
        counts = np.zeros((2, len(THRESHOLDS) + 1, self.classes))  # of all boxes, and of true ones
        for truth, predicted in self.pairs:
            found, ignored = _matches(predicted, truth, same_class=True)
            cells = THRESHOLDS.searchsorted(predicted.scores, "right"), predicted.classes
            np.add.at(counts[0], cells, ~ignored)
            np.add.at(counts[1], cells, found >= 0)
        detected, hits = counts[:, :0:-1].cumsum(1)[:, ::-1]
        totals = np.bincount(self._objects().classes, minlength=self.classes)
        return Curves(ratio(hits, detected), ratio(hits, totals))


class MaskErrors(ErrorAnalysis):
    """An object is a connected region of one class."""

    unit = "pixels"

    def __init__(self, classes: int) -> None:
        super().__init__(classes)
        # For each region, its pixels and those of them that were predicted.
        self.regions: list[np.ndarray] = [np.zeros((0, 2))]

    def add(self, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        matrix = metrics.pixel_confusion(truth, predicted, self.classes)
        for index in 1 + np.flatnonzero(matrix[1:].any(1)):
            inside = truth == index
            numbers = cv2.connectedComponents(inside.view(np.uint8))[1][inside]
            sums = [np.bincount(numbers, part) for part in (None, predicted[inside] == index)]
            self.regions.append(np.column_stack(sums)[sums[0] >= MIN_REGION_PX])
        return matrix

    def by_size(self) -> list[dict[str, Any]]:
        pixels, found = np.concatenate(self.regions).T
        return [
            row | {"recall": float(found[members].sum() / pixels[members].sum())}
            for row, members in _size_ranges(np.sqrt(pixels))
        ]
