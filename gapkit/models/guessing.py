"""Pseudo-labels: a model's surest boxes on unlabelled photographs, for a second to learn from."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gapkit.data.copies import working_copy
from gapkit.data.folders import Sample
from gapkit.data.images import read_image
from gapkit.data.labels.examples import Example
from gapkit.data.labels.truth import Boxes
from gapkit.data.resizing import size_of
from gapkit.errors import BadFile
from gapkit.models.evaluator import Model
from gapkit.models.scoring import answer
from gapkit.models.tiles import Tiled
from gapkit.runs.executor import sparing

# Shares of a typical image's best score, as a model from another domain is unsure of everything.
SURE, DOUBTFUL = 0.6, 0.35


def guess(model: Model, samples: Sequence[Sample], size: int, tile: bool) -> list[Example]:
    """Doubtful boxes become regions to ignore."""
    found, read = [], sparing(read_image if tile else partial(working_copy, long_side=size))
    model = Tiled(model, size) if tile else model
    for sample in samples:
        if not isinstance(pixels := read(sample.path), BadFile):
            boxes = answer(model, pixels, shape := size_of(pixels))
            assert isinstance(boxes, Boxes)
            found.append((sample, shape, boxes.moved(1 / np.array(shape))))
    if not (tops := [boxes.scores.max() for _, _, boxes in found if len(boxes)]):
        return []
    best, guessed = np.median(tops), []
    for sample, shape, boxes in found:
        kept = boxes[boxes.scores > DOUBTFUL * best]
        guessed.append(
            Example(sample, shape, replace(kept, scores=1.0 * (kept.scores > SURE * best)))
        )
    return guessed
