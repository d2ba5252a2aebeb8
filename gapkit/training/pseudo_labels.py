"""Pseudo-labels: a teacher model's high-confidence detections on unlabelled images."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gapkit.annotations.boxes import Boxes
from gapkit.annotations.geometry import size_of
from gapkit.datasets.examples import Example
from gapkit.datasets.images import load_image
from gapkit.errors import BadFile
from gapkit.formats.images.discovery import Sample
from gapkit.models.evaluator import Model
from gapkit.models.inference import predict_image
from gapkit.models.tiles import Tiled
from gapkit.runs.parallel import catch_bad_file

# Relative to the median of the images' top scores, as domain shift lowers every confidence.
LABEL_THRESHOLD, IGNORE_THRESHOLD = 0.6, 0.35


def pseudo_label(model: Model, samples: Sequence[Sample], size: int, tile: bool) -> list[Example]:
    """Label each readable image. Boxes between the two thresholds become regions to ignore."""
    read = catch_bad_file(partial(load_image, long_side=None if tile else size))
    model = Tiled(model, size) if tile else model
    detections = []
    for sample in samples:
        if not isinstance(pixels := read(sample), BadFile):
            boxes = predict_image(model, pixels, image_size := size_of(pixels))
            assert isinstance(boxes, Boxes)
            detections.append((sample, image_size, boxes.moved(1 / np.array(image_size))))
    if not (top_scores := [boxes.scores.max() for _, _, boxes in detections if len(boxes)]):
        return []
    median_top, examples = np.median(top_scores), []
    for sample, image_size, boxes in detections:
        kept = boxes[boxes.scores > IGNORE_THRESHOLD * median_top]
        is_label = kept.scores > LABEL_THRESHOLD * median_top
        examples.append(Example(sample, image_size, replace(kept, scores=1.0 * is_label)))
    return examples
