"""An image with its labels for one task."""

from dataclasses import dataclass

import numpy as np

from gapkit.annotations.boxes import Boxes
from gapkit.annotations.geometry import Size, size_of

Labels = Boxes | np.ndarray  # boxes in pixels, or (H, W) class indices


@dataclass(frozen=True, eq=False)
class Frame:
    """An image with its labels.

    Attributes:
        pixels: (H, W, 3) RGB.
        labels: `Boxes` for detection, or an (H, W) array of class indices for segmentation.

    Example:
        >>> import numpy as np
        >>> frame = gapkit.Frame(np.zeros((32, 64, 3), np.uint8), np.zeros((32, 64), np.uint8))
        >>> frame.size, frame.mask.shape
        ((64, 32), (32, 64))
    """

    pixels: np.ndarray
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
