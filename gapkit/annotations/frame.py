"""A picture with its labels for one task."""

from dataclasses import dataclass

import numpy as np

from gapkit.annotations.boxes import Boxes
from gapkit.annotations.geometry import Size, size_of

Labels = Boxes | np.ndarray  # boxes in pixels, or (H, W) class indices


@dataclass(frozen=True, eq=False)
class Frame:
    pixels: np.ndarray  # (H, W, 3)
    labels: Labels

    @property
    def size(self) -> Size:
        return size_of(self.pixels)

    @property
    def boxes(self) -> Boxes:
        assert isinstance(self.labels, Boxes)
        return self.labels

    @property
    def mask(self) -> np.ndarray:
        assert isinstance(self.labels, np.ndarray)
        return self.labels
