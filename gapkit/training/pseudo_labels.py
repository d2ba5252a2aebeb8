"""Pseudo-labels: a model's surest boxes on unlabelled photographs, for a second to learn from."""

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

# Shares of a typical image's best score, as a model from another domain is unsure of everything.
SURE, DOUBTFUL = 0.6, 0.35


def pseudo_label(model: Model, samples: Sequence[Sample], size: int, tile: bool) -> list[Example]:
    """Doubtful boxes become regions to ignore."""
    found, read = [], catch_bad_file(partial(load_image, long_side=None if tile else size))
    model = Tiled(model, size) if tile else model
    for sample in samples:
        if not isinstance(pixels := read(sample), BadFile):
            boxes = predict_image(model, pixels, shape := size_of(pixels))
            assert isinstance(boxes, Boxes)
            found.append((sample, shape, boxes.moved(1 / np.array(shape))))
    if not (tops := [boxes.scores.max() for _, _, boxes in found if len(boxes)]):
        return []
    best, pseudo_labelled = np.median(tops), []
    for sample, shape, boxes in found:
        kept = boxes[boxes.scores > DOUBTFUL * best]
        pseudo_labelled.append(
            Example(sample, shape, replace(kept, scores=1.0 * (kept.scores > SURE * best)))
        )
    return pseudo_labelled
