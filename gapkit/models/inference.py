"""Running a model on image files, with its answers at their own size."""

from collections.abc import Iterable

import cv2
import numpy as np

from gapkit.annotations.boxes import Boxes
from gapkit.annotations.frame import load
from gapkit.annotations.geometry import Size, nearest, size_of
from gapkit.datasets.examples import Example
from gapkit.models.evaluator import Model
from gapkit.runs.progress import Progress
from gapkit.tasks.metrics import Score, score_boxes, score_masks
from gapkit.training.course import shown


def predict_image(model: Model, pixels: np.ndarray, size: Size) -> Boxes | np.ndarray:
    """Boxes, or (H, W) classes, for the image of which `pixels` is the working copy."""
    found = model.predict(shown(pixels))
    if isinstance(found, Boxes):
        boxes = found.moved(np.divide(size, size_of(pixels))).clipped(size)
        return boxes[(boxes.sides > 0).all(1)]
    if found.ndim == 2:
        return nearest(found.astype(np.uint8), size)
    # A class at a time, as all of them at 20 megapixels would fill the memory.
    best, classes = cv2.resize(found[0], size), np.zeros(size[::-1], np.uint8)
    for category, plane in enumerate(found[1:], 1):
        scores = cv2.resize(plane, size)
        classes[scores > best] = category
        np.maximum(best, scores, out=best)
    return classes


def score(
    model: Model, examples: Iterable[Example], long_side: int, classes: int, progress: Progress
) -> Score:
    """A long side of 0 stands for each image's own."""
    examples = list(examples)

    def pair(example: Example) -> tuple:
        truth, size = example.truth, example.size
        found = predict_image(model, load(example, long_side or max(size)).pixels, size)
        return truth.moved(size) if isinstance(truth, Boxes) else truth.draw(size), found

    scorer = score_boxes if isinstance(examples[0].truth, Boxes) else score_masks
    return scorer(progress.track("scoring", map(pair, examples), len(examples)), classes)
