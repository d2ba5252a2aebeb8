"""Running a model on image files, with predictions at each image's full size."""

from collections.abc import Iterable

import numpy as np

from gapkit.annotations.boxes import Boxes
from gapkit.annotations.geometry import Size, size_of
from gapkit.augment.camera.pipeline import to_display
from gapkit.datasets.examples import Example
from gapkit.datasets.images import load_image
from gapkit.models.evaluator import Model
from gapkit.models.networks.network import Network
from gapkit.runs.progress import Progress
from gapkit.tasks.metrics import Score
from gapkit.tasks.registry import task_of


def predict_image(model: Model, pixels: np.ndarray, size: Size) -> Boxes | np.ndarray:
    """Predict on the resized `pixels`, and rescale the boxes or (H, W) classes to `size`."""
    predicted = model.predict(to_display(pixels))
    return task_of(predicted).rescale(predicted, size_of(pixels), size)


def input_size(model: Model, size: int) -> int:
    """Return the long side at which the model takes images, for a working size."""
    return round(size * model.detail) if isinstance(model, Network) else size


def score(
    model: Model,
    examples: Iterable[Example],
    long_side: int | None,
    classes: int,
    progress: Progress,
) -> Score:
    """Score a model on images resized to `long_side`, or at native resolution if it is None."""
    examples = list(examples)

    def pair(example: Example) -> tuple:
        truth, size = example.truth, example.size
        predicted = predict_image(model, load_image(example.sample, long_side), size)
        return example.task.at_size(truth, size), predicted

    pairs = progress.track("scoring", map(pair, examples), len(examples))
    return examples[0].task.score(pairs, classes)
