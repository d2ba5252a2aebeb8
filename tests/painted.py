"""A model that finds pure red and pure blue exactly, so that tests know what it must predict."""

from pathlib import Path

import cv2
import numpy as np
from helpers import save

import gapkit
from gapkit.annotations.categories import Category
from gapkit.models.checkpoint import checkpoint_bytes

RED, BLUE, FAINT_RED = (250, 0, 0), (0, 0, 250), (50, 0, 0)


def painted(*rectangles, size=(80, 60)):
    """Each rectangle is a colour, and its left, top, right and bottom."""
    picture = np.zeros((*size[::-1], 3), np.uint8)
    for colour, (left, top, right, bottom) in rectangles:
        picture[top:bottom, left:right] = colour
    return picture


class Rectangles(gapkit.Evaluator):
    """A box's confidence is its brightness."""

    def fit(self, course):
        yield self

    def state(self, model):
        return {}, {}

    def restore(self, state, classes, device):
        return self

    def predict(self, picture):
        rows = [
            (x, y, x + width, y + height, index, plane[y + height // 2, x + width // 2] / 250)
            for index, plane in enumerate([picture[..., 0], picture[..., 2]])
            for x, y, width, height, _ in cv2.connectedComponentsWithStats(np.uint8(plane > 40))[2][
                1:
            ]
        ]
        rows = np.reshape(rows, (-1, 6))
        return gapkit.Boxes.of(rows[:, :4], rows[:, 4], rows[:, 5].clip(0, 1))


class Regions(Rectangles):
    task = "masks"

    def predict(self, picture):
        return np.uint8(picture[..., 0] > 125) + 2 * np.uint8(picture[..., 2] > 125)


def stored(evaluator, numbers=None, path="model.safetensors"):
    """Write its model, of the classes crop (red) and weed (blue). Return the options to run it."""
    first = int(evaluator.task == "masks")
    listed = [Category("soil", 0, background=True)] * first
    listed += map(Category, ["crop", "weed"], numbers or [first, first + 1])
    header = evaluator.name, evaluator.task, list(map(str, listed)), 80
    save(path, checkpoint_bytes(({}, {}), *header, categories=listed))
    return {"model": Path(path), "evaluator": evaluator}


def as_option(evaluator):
    return "--evaluator", f"{__file__}:{type(evaluator).__name__}"
