"""Running a model on images, with predictions at each image's full size."""

import math
from dataclasses import dataclass

import numpy as np

from gapkit.annotations.frame import Labels
from gapkit.annotations.geometry import Size, size_of, working_size
from gapkit.augment.camera.pipeline import to_display
from gapkit.datasets.examples import Example
from gapkit.datasets.images import load_image
from gapkit.formats.images.resizing import LARGE_PX, resize, resize_by_torch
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
        """The long side at which the model takes an image of this size, or None for its own."""
        working = self.size or min(max(size), MAX_DEFAULT_SIZE)
        return None if self.tile else input_size(self.model, working)

    def side_to_read(self, size: Size) -> int | None:
        """A large image is resized as it is read. For the others, `on_pixels` is faster."""
        return self.long_side(size) if math.prod(size) >= LARGE_PX else None

    def on_pixels(self, pixels: np.ndarray, size: Size) -> Labels:
        """Predict on an image of `size`, whose pixels may have been resized already."""
        if (side := self.long_side(size)) and side != max(size_of(pixels)):
            scale = resize_by_torch if pixels.dtype == np.uint8 else resize
            pixels = scale(pixels, working_size(size, side))
        model = Tiled(self.model, self.size or DEFAULT_SIZE) if self.tile else self.model
        return predict_image(model, pixels, size)

    def on_example(self, example: Example) -> Labels:
        pixels = load_image(example.sample, self.side_to_read(example.size))
        return self.on_pixels(pixels, example.size)
