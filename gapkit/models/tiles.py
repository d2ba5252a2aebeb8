"""Running a model on the tiles of a large frame."""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from gapkit.annotations.frame import Labels
from gapkit.annotations.geometry import cut, size_of, windows, working_size
from gapkit.formats.images.resizing import resize
from gapkit.models.evaluator import Model
from gapkit.tasks.registry import task_of


@dataclass(frozen=True)
class Tiled:
    """Wraps a model, to predict on overlapping tiles at native resolution and merge the results."""

    model: Model
    side: int

    def predict(self, picture: np.ndarray) -> Labels:
        size = size_of(picture)
        if not (tiles := windows(size, self.side)):
            # An image that fits in one tile is upscaled to it, as in training.
            input_size = working_size(size, self.side)
            predicted = self.model.predict(resize(picture, input_size))
            return task_of(predicted).rescale(predicted, input_size, size)
        predictions = ((window, self.model.predict(cut(picture, window))) for window in tiles)
        first = next(predictions)
        return task_of(first[1]).merge_tiles(chain([first], predictions), size)
