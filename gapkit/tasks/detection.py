"""Object detection. An image's truth is `Boxes` from 0 to 1, and a frame's labels are in pixels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
import shapely

from gapkit.annotations.annotation import Annotation, Instance, checked_box
from gapkit.annotations.boxes import Boxes
from gapkit.annotations.categories import Category, merge_categories
from gapkit.annotations.geometry import Size, Window, extent
from gapkit.annotations.placement import Placement
from gapkit.formats.labels.base import INSTANCES, Encoded, LabelSet
from gapkit.formats.labels.yolo import rows_text
from gapkit.tasks.base import SizeStats, Task
from gapkit.tasks.error_analysis import BoxErrors
from gapkit.tasks.metrics import Score, score_boxes

BOXES = "boxes"
CORE, SURROUNDINGS = 0.5, 2.2  # of a box's sides
SAME_OBJECT = 0.6  # of the smaller box, as one may be the part that a tile's edge cut off
EDGE_PX, BOXES_PER_QUERY = 2, 4096
IGNORE_THRESHOLD = 0.4  # of a label's: boxes between the two are neither object nor background
MIN_CLASS_LEAD = 2  # times the score of another class for the same object
MAX_NAMED = 40  # objects in a drawing; the names of more would hide the image
MIN_LABEL_SCORE = 0.2  # so that images without objects get no labels


def _merged(found: Iterable[tuple[Window, Boxes]], frame: Size) -> Boxes:
    """Where tiles overlap, a whole box wins over a cut one, and else the more confident."""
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
    for start in range(0, len(shapes), BOXES_PER_QUERY):
        block, later = index.query(shapes[start : start + BOXES_PER_QUERY])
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


def _leads_other_classes(boxes: Boxes, among: Boxes) -> np.ndarray:
    """Whether each box scores clearly higher than any box of another class at its centre."""
    centres = shapely.points(boxes.centres)
    ours, theirs = shapely.STRtree(shapely.box(*among.corners.T)).query(centres)
    is_rival = boxes.classes[ours] != among.classes[theirs]
    # A small object may lie inside a large one.
    ratios = boxes.sides[ours].prod(1) / np.maximum(among.sides[theirs].prod(1), 1e-12)
    is_rival &= (ratios > 0.5) & (ratios < 2)
    np.maximum.at(rivals := np.zeros(len(boxes)), ours, among.scores[theirs] * is_rival)
    return boxes.scores > MIN_CLASS_LEAD * rivals


def _caption(
    canvas: np.ndarray, text: str, corner: list[int], colour: list[int], scale: float
) -> None:
    """Write on a patch of the box's colour, above its corner."""
    font, weight = (cv2.FONT_HERSHEY_SIMPLEX, 0.4 * scale), round(scale)
    (width, height), _ = cv2.getTextSize(text, *font, weight)
    left, bottom = corner[0], max(corner[1], height + 4)
    cv2.rectangle(canvas, (left, bottom - height - 4), (left + width + 2, bottom), colour, -1)
    ink = (0, 0, 0) if np.dot(colour, (0.3, 0.6, 0.1)) > 100 else (255, 255, 255)
    cv2.putText(canvas, text, (left + 1, bottom - 2), *font, ink, weight, cv2.LINE_AA)


class Detection(Task[Boxes, Boxes]):
    name, aliases, types = BOXES, ("detect", "detection"), (Boxes,)
    label_kind, default_evaluator, prediction_folder = INSTANCES, "detector", "labels"
    first_object, crops_on_objects, min_side_px = 0, 0.6, 8
    pixel_exact, excess_and_lack_words = False, ("many", "few")
    measure_name, error_analysis = "count", BoxErrors

    def can_use(self, labels: LabelSet) -> bool:
        return labels.kind == INSTANCES

    def truth(self, annotation: Annotation, index: Mapping[Category, int]) -> Boxes:
        kept = [instance for instance in annotation.instances if instance.category in index]
        corners, classes = [found.box for found in kept], [index[found.category] for found in kept]
        boxes = Boxes.of(corners, classes, [not found.ignored for found in kept])
        return boxes[(boxes.sides > 0).all(1)]

    def identity(self, truth: Boxes) -> Any:
        return truth

    def at_size(self, truth: Boxes, size: Size) -> Boxes:
        return truth.moved(size)

    def amounts(self, labels: Boxes, classes: int) -> dict[str, np.ndarray]:
        boxes = labels[labels.scores > 0]
        weights = {"pixels": boxes.sides.prod(1), "boxes": None}
        return {unit: np.bincount(boxes.classes, w, classes) for unit, w in weights.items()}

    def crop(self, labels: Boxes, window: Window) -> Boxes:
        return labels.moved(shift=np.negative(window[:2])).cropped(extent(window))

    def warp(self, labels: Boxes, matrix: np.ndarray, size: Size) -> Boxes:
        return labels.moved(matrix.diagonal()[:2], matrix[:2, 2]).cropped(size)

    def compose(self, parts: Sequence[tuple[Boxes, Placement]]) -> Boxes:
        moved = (boxes.moved(np.divide(at.size, at.frame), at.corner) for boxes, at in parts)
        return Boxes.joined(moved).cropped(parts[0][1].frame)

    def object_points(self, labels: Boxes) -> tuple[np.ndarray, np.ndarray]:
        boxes = labels[labels.scores > 0]
        return boxes.classes, boxes.centres

    def region(
        self, labels: Boxes, shape: tuple[int, ...], classes: Sequence[int], scale: float = 1
    ) -> np.ndarray:
        return labels[np.isin(labels.classes, classes)].fill(shape, scale)

    def core_and_surroundings(
        self, labels: Boxes, shape: tuple[int, ...], index: int, reach_px: int
    ) -> tuple[np.ndarray, np.ndarray]:
        boxes = labels[(labels.classes == index) & (labels.scores > 0)]
        return boxes.fill(shape, CORE), boxes.fill(shape, SURROUNDINGS) & ~labels.fill(shape)

    def as_one_class(self, labels: Boxes) -> Boxes:
        return replace(labels, classes=np.ones_like(labels.classes))

    def size_stats(self, frames: Iterable[Boxes], index: int) -> SizeStats | None:
        by_image = [boxes[(boxes.classes == index) & (boxes.scores > 0)].sides for boxes in frames]
        if not by_image or not len(sides := np.concatenate(by_image)):
            return None
        widths, heights = sides.T
        side, tallness = np.median(np.sqrt(widths * heights)), np.median(heights / widths)
        return SizeStats(float(side), float(tallness), len(sides) / len(by_image))

    def rescale(self, predicted: Boxes, seen: Size, size: Size) -> Boxes:
        boxes = predicted.moved(np.divide(size, seen)).clipped(size)
        return boxes[(boxes.sides > 0).all(1)]

    def pseudo_labels(
        self, predictions: Iterable[tuple[Boxes, Size]], threshold: float
    ) -> list[Boxes]:
        found = [boxes.clipped(size).moved(1 / np.array(size)) for boxes, size in predictions]
        tops = np.zeros((len(found), 1 + max(boxes.classes.max(initial=0) for boxes in found)))
        for top, boxes in zip(tops, found, strict=True):
            np.maximum.at(top, boxes.classes, boxes.scores)
        # With more classes, each may be in fewer of the images.
        usual = np.quantile(tops, 1 - 0.5 / tops.shape[1], axis=0)
        thresholds = np.maximum(threshold * usual, MIN_LABEL_SCORE)

        def labels(boxes: Boxes) -> Boxes:
            is_label = boxes.scores > thresholds[boxes.classes]
            is_label[is_label] = _leads_other_classes(boxes[is_label], boxes)
            is_kept = boxes.scores > IGNORE_THRESHOLD * thresholds[boxes.classes]
            return replace(boxes, scores=1.0 * is_label)[is_kept & (boxes.sides > 0).all(1)]

        return list(map(labels, found))

    def to_array(self, labels: Boxes) -> np.ndarray:
        return np.column_stack([labels.corners, labels.classes, labels.scores])

    def from_array(self, array: np.ndarray) -> Boxes:
        return Boxes.of(array[:, :4], array[:, 4], array[:, 5])

    def merge_tiles(self, tiles: Iterable[tuple[Window, Boxes]], frame: Size) -> Boxes:
        return _merged(((window, boxes.clipped(extent(window))) for window, boxes in tiles), frame)

    def score(self, pairs: Iterable[tuple[Boxes, Boxes]], classes: int) -> Score:
        return score_boxes(pairs, classes)

    def headline(self, pairs: Iterable[tuple[Boxes, Boxes]], classes: int) -> float:
        return score_boxes(pairs, classes, only_ap50=True).headline

    def confident(self, predicted: Boxes, confidence: float) -> Boxes:
        return predicted[predicted.scores >= confidence]

    def renumbered(self, labels: Boxes, numbers: Sequence[int | None]) -> Boxes:
        table = np.array([-1 if number is None else number for number in numbers])
        boxes = replace(labels, classes=table[labels.classes])
        return boxes[boxes.classes >= 0]

    def measured(self, labels: Boxes, classes: int) -> np.ndarray:
        return self.amounts(labels, classes)["boxes"]

    def annotation(self, labels: Boxes, size: Size, classes: Sequence[Category]) -> Annotation:
        pairs = zip(labels.classes, labels.corners.tolist(), strict=True)
        return Annotation([Instance(classes[n], checked_box(box, size)) for n, box in pairs])

    def draw(
        self, canvas: np.ndarray, labels: Boxes, colours: np.ndarray, names: Sequence[str] = ()
    ) -> None:
        scale, boxes = max(max(canvas.shape) / 800, 1), labels[labels.scores > 0]
        corners = boxes.corners.round().astype(int).tolist()
        for box, index, score in zip(corners, boxes.classes, boxes.scores, strict=True):
            colour = colours[index].tolist()
            for shade, width in (((0, 0, 0), 4), (colour, 2)):  # to stand out on its own colour
                cv2.rectangle(canvas, box[:2], box[2:], shade, round(width * scale))
            text = f"{names[index]} " * (len(names) > 1) if names else ""
            text += f"{score:.2f}" * bool(names and score < 1)
            if text and len(boxes) <= MAX_NAMED:
                _caption(canvas, text.strip(), box[:2], colour, scale)

    def outline(self, canvas: np.ndarray, labels: Boxes) -> None:
        for box in labels.corners.astype(int).tolist():
            cv2.rectangle(canvas, box[:2], box[2:], (255, 255, 255), 1)

    def numbering(self, categories: Sequence[Category]) -> dict[Category, Category]:
        return merge_categories(categories)

    def encode(
        self,
        predicted: Boxes,
        name: str,
        size: Size,
        classes: Sequence[Category],
        listed: Sequence[Category],
        confidence: float,
    ) -> Encoded:
        kept = self.confident(predicted, confidence).moved(1 / np.array(size))
        rows = np.column_stack([kept.centres, kept.sides, kept.scores])
        indices = (classes[index].index or 0 for index in kept.classes)
        text = rows_text(zip(indices, rows.round(6).tolist(), strict=True))
        columns = [predicted.classes, predicted.scores, predicted.corners[:, :2], predicted.sides]
        return Encoded({f"labels/{name}.txt": text}, np.column_stack(columns).round(5).tolist())
