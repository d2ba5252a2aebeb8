"""Where an image is pasted into a frame. Its pixels and all of its labels follow the same one."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gapkit.annotations.boxes import MIN_VISIBLE
from gapkit.annotations.geometry import Size, Window, extent, nearest


@dataclass(frozen=True)
class Placement:
    """In the frame's pixels. The image may hang over the frame's edges."""

    corner: tuple[int, int]
    size: Size
    frame: Size
    bounds: Window | None = None  # the part of the frame that it may show in, if not all

    @classmethod
    def whole(cls, size: Size) -> Placement:
        return cls((0, 0), size, size)

    @property
    def is_whole(self) -> bool:
        return self == self.whole(self.frame)

    @property
    def visible(self) -> Window:
        """The part of the frame that the image fills."""
        (x, y), (left, top, right, bottom) = self.corner, self.bounds or (0, 0, *self.frame)
        ends = min(x + self.size[0], right), min(y + self.size[1], bottom)
        return max(x, left), max(y, top), *ends

    def of_whole_image(self, window: Window | None, source: Size) -> Placement:
        """The placement of a whole image, given that this is the placement of its `window`."""
        if not window:
            return self
        scale = np.divide(self.size, extent(window))
        x, y = np.rint(self.corner - scale * window[:2]).astype(int).tolist()
        width, height = np.rint(scale * source).astype(int).tolist()
        return Placement((x, y), (width, height), self.frame, self.visible)

    def points(self, normalised: Any) -> np.ndarray:
        """(..., 2) pixels in the frame, from x and y between 0 and 1 in the image."""
        return np.asarray(normalised) * self.size + self.corner

    def clipped(self, points: np.ndarray) -> np.ndarray:
        return points.clip(self.visible[:2], self.visible[2:])

    def keeps(self, boxes: np.ndarray) -> np.ndarray:
        """For (n, 2, 2) corners in the frame: whether enough of each box is visible."""
        whole, inside = (np.ptp(ends, axis=1).prod(-1) for ends in (boxes, self.clipped(boxes)))
        return (inside > 0) & (inside >= MIN_VISIBLE * np.minimum(whole, math.prod(self.frame)))

    def keypoints(self, keypoints: np.ndarray) -> np.ndarray:
        """(n, 3) normalised x, y and visibility. One that leaves the frame becomes all zeros."""
        points = self.points(keypoints[:, :2])
        inside = (self.clipped(points) == points).all(1) & (keypoints[:, 2] > 0)
        return np.column_stack([points / self.frame, keypoints[:, 2]]) * inside[:, None]

    def paste(self, values: np.ndarray, canvas: np.ndarray) -> None:
        """`values` of another size are scaled by nearest neighbours."""
        (left, top, right, bottom), (x, y) = self.visible, self.corner
        seen = np.s_[top - y : bottom - y, left - x : right - x]
        canvas[top:bottom, left:right] = nearest(values, self.size, seen)
