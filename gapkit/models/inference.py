"""Running a model on image files, with its answers at their own size."""

from collections.abc import Iterable

import numpy as np

from gapkit.annotations.boxes import Boxes
from gapkit.annotations.geometry import Size, size_of
from gapkit.augment.camera.pipeline import to_display
from gapkit.datasets.examples import Example
from gapkit.datasets.images import load_image
from gapkit.models.evaluator import Model
from gapkit.runs.progress import Progress
from gapkit.tasks.metrics import Score
from gapkit.tasks.registry import task_of


def predict_image(model: Model, pixels: np.ndarray, size: Size) -> Boxes | np.ndarray:
    """Boxes, or (H, W) classes, for the image of which `pixels` is the working copy."""
    predicted = model.predict(to_display(pixels))
    return task_of(predicted).rescale(predicted, size_of(pixels), size)


def score(
    model: Model, examples: Iterable[Example], long_side: int, classes: int, progress: Progress
) -> Score:
    """A long side of 0 stands for each image's own."""
    examples = list(examples)

    def pair(example: Example) -> tuple:
        truth, size = example.truth, example.size
        found = predict_image(model, load_image(example.sample, long_side or None), size)
        return example.task.at_size(truth, size), found

    pairs = progress.track("scoring", map(pair, examples), len(examples))
    return examples[0].task.score(pairs, classes)
