"""A custom evaluator: it learns each class's colours, and detects connected blobs of them.

gapkit evaluate renders/ photographs/ --evaluator examples/blobs.py:Blobs
"""

import cv2
import numpy as np

import gapkit

LEVELS = 8  # histogram bins per colour channel


def colour_bins(picture):
    return (picture // (256 // LEVELS)).astype(int) @ [LEVELS**2, LEVELS, 1]


class BlobModel:
    def __init__(self, probabilities):
        self.probabilities = probabilities  # (classes, bins): how often a colour lay inside a box

    def predict(self, picture):
        corners, classes, scores = [], [], []
        for category, probability in enumerate(self.probabilities[:, colour_bins(picture)]):
            count, blobs, boxes, _ = cv2.connectedComponentsWithStats(np.uint8(probability > 0.6))
            for blob in range(1, count):
                left, top, width, height, area = boxes[blob]
                corners.append([left, top, left + width, top + height])
                classes.append(category)
                scores.append(probability[blobs == blob].mean() * area / (area + 8))
        return gapkit.Boxes.of(corners, classes, scores)


class Blobs(gapkit.Evaluator):
    task = "boxes"
    steps = final_steps = 4

    def fit(self, course):
        inside, seen = np.zeros((len(course.classes), LEVELS**3)), np.ones(LEVELS**3)
        for batch in course.batches():
            for frame in batch:
                colours, boxes = colour_bins(frame.pixels), frame.boxes
                np.add.at(seen, colours, 1)
                for corners, category in zip(boxes.corners, boxes.classes, strict=True):
                    left, top, right, bottom = corners.round().astype(int)
                    np.add.at(inside[category], colours[top:bottom, left:right], 1)
        yield BlobModel(inside / seen)

    # Only `train` and `predict` need these two.
    def state(self, model):
        return {}, {"shares": model.probabilities}

    def restore(self, state, classes, device):
        return BlobModel(state[1]["shares"])
