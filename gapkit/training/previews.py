"""A prediction drawn on its image, to look at."""

import cv2
import numpy as np

from gapkit.annotations.boxes import Boxes
from gapkit.annotations.frame import load
from gapkit.annotations.geometry import windows
from gapkit.datasets.examples import Example
from gapkit.datasets.tiles import tile_of
from gapkit.formats.images.encoding import jpeg_bytes
from gapkit.formats.labels.palettes import palette
from gapkit.models.evaluator import Model
from gapkit.models.inference import predict_image
from gapkit.tasks.metrics import CONFIDENT
from gapkit.training.course import Course, shown

QUALITY, WHITE = 80, (255, 255, 255)


def preview(model: Model, example: Example, course: Course) -> bytes:
    """Of a large frame in tiles, the middle one."""
    own = windows(example.size, course.size) if course.tile else []
    frame = load(tile_of(example, own[len(own) // 2]) if own else example, course.size)
    classes = course.classes
    found, canvas = predict_image(model, frame.pixels, frame.size), shown(frame.pixels).copy()
    if isinstance(found, Boxes):
        colours, sure = palette(dict(enumerate(classes, 1)))[1:], found[found.scores >= CONFIDENT]
        for box in frame.boxes.corners.astype(int).tolist():
            cv2.rectangle(canvas, box[:2], box[2:], WHITE, 1)
        for box, category in zip(sure.corners.astype(int).tolist(), sure.classes, strict=True):
            cv2.rectangle(canvas, box[:2], box[2:], colours[category].tolist(), 2)
    else:
        painted = canvas // 3 + palette(dict(enumerate(classes)))[found] // 3 * 2
        np.copyto(canvas, painted, where=found[..., None] > 0)
        canvas[cv2.morphologyEx(frame.mask, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)) > 0] = (
            WHITE
        )
    return jpeg_bytes(canvas, QUALITY)
