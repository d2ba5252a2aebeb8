"""Semantic segmentation. A frame's labels are (H, W) class indices, and 0 is the background."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from gapkit.annotations.annotation import Annotation
from gapkit.annotations.categories import IGNORE_INDEX, Category
from gapkit.annotations.geometry import Size, Window, cut_padded, extent, nearest, of_pixel_centres
from gapkit.annotations.masks import ArrayRaster, MaskLayer, SegmentationMask
from gapkit.annotations.placement import Placement
from gapkit.formats.labels.base import MASK_LAYERS, Encoded, LabelSet
from gapkit.formats.labels.masks import categories_png, mask_categories
from gapkit.tasks.base import SizeStats, Task
from gapkit.tasks.error_analysis import MaskErrors
from gapkit.tasks.metrics import Score, score_masks

MASKS = "masks"
# A pseudo-label is ignored if its lead over the next class is small, and among its class's least.
CERTAIN_MARGIN, UNCERTAIN_SHARE = 3, 0.3


def _classes_and_margins(predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's class, and its score's lead over the next. Bare classes all lead alike."""
    if predicted.ndim == 2:
        return predicted.astype(np.uint8), np.broadcast_to(np.float16(1), predicted.shape)
    best, second = predicted[0], np.full_like(predicted[0], -np.inf)
    for plane in predicted[1:]:
        best, second = np.maximum(best, plane), np.maximum(second, np.minimum(best, plane))
    return predicted.argmax(0).astype(np.uint8), (best - second).astype(np.float16)


class Segmentation(Task[SegmentationMask, np.ndarray]):
    name, aliases, types = MASKS, ("segment", "segmentation"), (SegmentationMask, np.ndarray)
    label_kind, default_evaluator, prediction_folder = MASK_LAYERS, "segmenter", "masks"
    # Few crops go on objects, as a class that is seen too often is predicted too often.
    first_object, crops_on_objects, min_side_px = 1, 0.25, 4
    pixel_exact, excess_and_lack_words = True, ("abundant", "sparse")
    measure_name, error_analysis = "cover", MaskErrors

    def can_use(self, labels: LabelSet) -> bool:
        return labels.kind == MASK_LAYERS or labels.is_outlined

    def category(self, category: Category, labels: LabelSet) -> Category:
        """A mask keeps 0 for the background, so an object's class number is one higher."""
        if labels.kind == MASK_LAYERS:
            return category
        return replace(category, index=(category.index or 0) + 1)

    def truth(self, annotation: Annotation, index: Mapping[Category, int]) -> SegmentationMask:
        return annotation.segmentation(index)

    def identity(self, truth: SegmentationMask) -> Any:
        return truth.identity()

    def at_size(self, truth: SegmentationMask, size: Size) -> np.ndarray:
        return truth.draw(size)

    def amounts(self, labels: np.ndarray, classes: int) -> dict[str, np.ndarray]:
        return {"pixels": np.bincount(labels.ravel(), minlength=classes)[:classes]}

    def crop(self, labels: np.ndarray, window: Window) -> np.ndarray:
        return cut_padded(labels, window, IGNORE_INDEX)

    def warp(self, labels: np.ndarray, matrix: np.ndarray, size: Size) -> np.ndarray:
        options = {"flags": cv2.INTER_NEAREST, "borderValue": IGNORE_INDEX}
        return cv2.warpPerspective(labels, of_pixel_centres(matrix), size, **options)  # type: ignore[call-overload]

    def compose(self, parts: Sequence[tuple[np.ndarray, Placement]]) -> np.ndarray:
        canvas = np.zeros(parts[0][1].frame[::-1], np.uint8)
        for mask, placement in parts:
            placement.paste(mask, canvas)
        return canvas

    def object_points(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sparse = labels[::3, ::3]
        rows, columns = np.nonzero((sparse > 0) & (sparse != IGNORE_INDEX))
        return sparse[rows, columns], np.column_stack([columns, rows]) * 3

    def region(
        self, labels: np.ndarray, shape: tuple[int, ...], classes: Sequence[int], scale: float = 1
    ) -> np.ndarray:
        return labels == classes[0] if len(classes) == 1 else np.isin(labels, classes)

    def core_and_surroundings(
        self, labels: np.ndarray, shape: tuple[int, ...], index: int, reach_px: int
    ) -> tuple[np.ndarray, np.ndarray]:
        core = labels == index
        near = cv2.dilate(core.view(np.uint8), np.ones((reach_px, reach_px))).view(bool)
        return core, near & (labels == 0)

    def as_one_class(self, labels: np.ndarray) -> np.ndarray:
        return np.where(labels == IGNORE_INDEX, labels, labels > 0)

    def size_stats(self, frames: Iterable[np.ndarray], index: int) -> SizeStats | None:
        rows = [
            (
                mask.sum(),
                (mask[1:] != mask[:-1]).sum() + (mask[:, 1:] != mask[:, :-1]).sum(),
                mask.mean(),
            )
            for mask in (labels == index for labels in frames)
        ]
        area, edges, cover = np.reshape(rows, (-1, 3)).sum(0)
        return SizeStats(4 * area / edges, 1, cover / len(rows)) if edges else None

    def rescale(self, predicted: np.ndarray, seen: Size, size: Size) -> np.ndarray:
        if predicted.ndim == 2:
            return nearest(predicted.astype(np.uint8), size)
        # A class at a time, as all of them at 20 megapixels would fill the memory.
        best, classes = cv2.resize(predicted[0], size), np.zeros(size[::-1], np.uint8)
        for index, plane in enumerate(predicted[1:], 1):
            scores = cv2.resize(plane, size)
            classes[scores > best] = index
            np.maximum(best, scores, out=best)
        return classes

    def pseudo_labels(
        self, predictions: Iterable[tuple[np.ndarray, Size]], threshold: float
    ) -> list[SegmentationMask]:
        """Each class has its own threshold, so that a rare one is not lost (arXiv 1810.07911)."""
        found = [_classes_and_margins(predicted) for predicted, _ in predictions]
        sampled = [[part[::8, ::8].ravel() for part in pair] for pair in found]
        classes, margins = map(np.concatenate, zip(*sampled, strict=True))
        thresholds = np.zeros(IGNORE_INDEX + 1)
        for index in np.unique(classes):
            quantile = np.quantile(margins[classes == index].astype(float), UNCERTAIN_SHARE)
            thresholds[index] = min(quantile, CERTAIN_MARGIN)
        return [
            SegmentationMask.of(np.where(margin < thresholds[mask], np.uint8(IGNORE_INDEX), mask))
            for mask, margin in found
        ]

    def to_array(self, labels: np.ndarray) -> np.ndarray:
        return labels

    def from_array(self, array: np.ndarray) -> np.ndarray:
        return array

    def merge_tiles(self, tiles: Iterable[tuple[Window, np.ndarray]], frame: Size) -> np.ndarray:
        """Each pixel comes from the tile in which it lies furthest from an edge."""
        classes, depths = np.zeros(frame[::-1], np.uint8), np.full(frame[::-1], -1, np.int16)
        for window, predicted in tiles:
            columns, rows = (np.minimum(np.arange(n), np.arange(n)[::-1]) for n in extent(window))
            depth, place = (
                np.minimum.outer(rows, columns),
                np.s_[window[1] : window[3], window[0] : window[2]],
            )
            mask = nearest(
                predicted if predicted.ndim == 2 else predicted.argmax(0), extent(window)
            )
            is_deeper: np.ndarray = depth > depths[place]
            classes[place][is_deeper], depths[place][is_deeper] = mask[is_deeper], depth[is_deeper]
        return classes

    def score(self, pairs: Iterable[tuple[np.ndarray, np.ndarray]], classes: int) -> Score:
        return score_masks(pairs, classes)

    def confident(self, predicted: np.ndarray, confidence: float) -> np.ndarray:
        return predicted

    def renumbered(self, labels: np.ndarray, numbers: Sequence[int | None]) -> np.ndarray:
        table = np.arange(256, dtype=np.uint8)
        table[: len(numbers)] = [number or 0 for number in numbers]
        return cv2.LUT(labels, table)

    def measured(self, labels: np.ndarray, classes: int) -> np.ndarray:
        return self.amounts(labels, classes)["pixels"] / labels.size

    def annotation(self, labels: np.ndarray, size: Size, classes: Sequence[Category]) -> Annotation:
        layer = MaskLayer(ArrayRaster(labels), dict(enumerate(classes)))
        return Annotation(masks=[layer]).with_instances_from_masks()

    def draw(
        self, canvas: np.ndarray, labels: np.ndarray, colours: np.ndarray, names: Sequence[str] = ()
    ) -> None:
        is_object = (labels > 0) & (labels != IGNORE_INDEX)
        np.copyto(canvas, canvas // 2 + colours[labels] // 2, where=is_object[..., None])

    def outline(self, canvas: np.ndarray, labels: np.ndarray) -> None:
        canvas[cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)) > 0] = 255

    def numbering(self, categories: Sequence[Category]) -> dict[Category, Category]:
        return mask_categories(categories)

    def encode(
        self,
        predicted: np.ndarray,
        name: str,
        size: Size,
        classes: Sequence[Category],
        listed: Sequence[Category],
        confidence: float,
    ) -> Encoded:
        mask = self.renumbered(predicted, [category.index for category in classes])
        return Encoded({f"masks/{name}.png": categories_png(mask, listed)})
