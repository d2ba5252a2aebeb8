"""Running a model on images, with predictions at each image's full size."""

from dataclasses import dataclass

import numpy as np

from gapkit.annotations.frame import Labels
from gapkit.annotations.geometry import Size, size_of, working_size
from gapkit.augment.camera.pipeline import to_display
from gapkit.datasets.examples import Example
from gapkit.datasets.images import load_image
from gapkit.formats.images.resizing import resize
from gapkit.formats.limits import DEFAULT_SIZE
from gapkit.models.evaluator import Model
from gapkit.models.networks.network import Network
from gapkit.models.tiles import Tiled
from gapkit.tasks.registry import task_of

MAX_DEFAULT_SIZE = 2048  # for a model whose training size is unknown


def predict_image(model: Model, pixels: np.ndarray, size: Size) -> Labels:
    """Predict on the resized `pixels`, and rescale the boxes or (H, W) classes to `size`."""
    predicted = model.predict(to_display(pixels))
    return task_of(predicted).rescale(predicted, size_of(pixels), size)


def input_size(model: Model, size: int) -> int:
    """Return the long side at which the model takes images, for a working size."""
    return round(size * model.detail) if isinstance(model, Network) else size


@dataclass(frozen=True)
class Inference:
    """A model with its working size and tiling. Every command predicts through this."""

    model: Model
    size: int | None
    tile: bool

    def long_side(self, size: Size) -> int | None:
        """The long side to read an image of this size at, or None for its own."""
        working = self.size or min(max(size), MAX_DEFAULT_SIZE)
        return None if self.tile else input_size(self.model, working)

    def on_pixels(self, pixels: np.ndarray, size: Size) -> Labels:
        """Predict on an image of `size`, whose pixels may have been resized already."""
        if (side := self.long_side(size)) and side != max(size_of(pixels)):
            pixels = resize(pixels, working_size(size, side))
        model = Tiled(self.model, self.size or DEFAULT_SIZE) if self.tile else self.model
        return predict_image(model, pixels, size)

    def on_example(self, example: Example) -> Labels:
        pixels = load_image(example.sample, self.long_side(example.size))
        return self.on_pixels(pixels, example.size)
