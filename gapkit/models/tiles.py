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
    """A model that takes a frame of any size at its own resolution."""

    model: Model
    side: int

    def predict(self, picture: np.ndarray) -> Labels:
        if not (tiles := windows(frame := size_of(picture), self.side)):
            # Enlarged to a tile, as in training.
            predicted = self.model.predict(resize(picture, seen := working_size(frame, self.side)))
            return task_of(predicted).rescale(predicted, seen, frame)
        predictions = ((window, self.model.predict(cut(picture, window))) for window in tiles)
        first = next(predictions)
        return task_of(first[1]).merge_tiles(chain([first], predictions), frame)
