"""From the frame that a label was drawn on to the frame that it ends in."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gapkit.annotations.geometry import Size, Window, extent, nearest
from gapkit.errors import BadFile

LEAST_VISIBLE = 0.4  # of a box that the frame cuts


def scale_to(target: Size, drawn_on: Size, label: Path) -> tuple[float, float]:
    """The factors in x and y from a label's frame to `target`, which must have its shape."""
    (width, height), (old_width, old_height) = target, drawn_on
    rounding = 2 * max(width + height, old_width + old_height)
    if min(drawn_on) <= 0 or abs(width * old_height - height * old_width) > rounding:
        shapes = f"{old_width}x{old_height}, another shape than its upright image"
        raise BadFile(label, f"drawn on a frame of {shapes}")
    return width / old_width, height / old_height


@dataclass(frozen=True)
class Placement:
    """Where an image is laid in a frame, in the frame's pixels. It may hang over the edges."""

    corner: tuple[int, int]
    size: Size
    frame: Size
    bounds: Window | None = None  # the part of the frame that it may show in, if not all

    @classmethod
    def whole(cls, size: Size) -> "Placement":
        return cls((0, 0), size, size)

    @property
    def is_whole(self) -> bool:
        return self == self.whole(self.frame)

    def showing(self, window: Window | None, source: Size) -> "Placement":
        """Where a whole image lies, when this is the place of one window of it."""
        if not window:
            return self
        scale = np.divide(self.size, extent(window))
        x, y = np.rint(self.corner - scale * window[:2]).astype(int).tolist()
        width, height = np.rint(scale * source).astype(int).tolist()
        return Placement((x, y), (width, height), self.frame, self._seen)

    @property
    def _seen(self) -> Window:
        (x, y), (left, top, right, bottom) = self.corner, self.bounds or (0, 0, *self.frame)
        ends = min(x + self.size[0], right), min(y + self.size[1], bottom)
        return max(x, left), max(y, top), *ends

    def points(self, shares: Any) -> np.ndarray:
        """(n, 2) pixels in the frame, from x and y as shares of the image."""
        return np.reshape(shares, (-1, 2)) * self.size + self.corner

    def clipped(self, points: np.ndarray) -> np.ndarray:
        bounds = self.bounds or (0, 0, *self.frame)
        return points.clip(bounds[:2], bounds[2:])

    def shows(self, points: np.ndarray) -> np.ndarray:
        """For (..., n, 2): whether enough of the box around them is seen to be an object."""
        whole, inside = (np.ptp(one, axis=-2).prod(-1) for one in (points, self.clipped(points)))
        least = LEAST_VISIBLE * np.minimum(whole, math.prod(self.frame))
        return self.is_whole | (inside > 0) & (inside >= least)

    def keypoints(self, triples: Any, unit: Any) -> np.ndarray:
        """(n, 3): x, y and visibility. `unit` is the image's size in their units."""
        listed = np.reshape(triples, (-1, 3))
        points = self.points(listed[:, :2] / unit)
        inside = self.is_whole | (self.clipped(points) == points).all(1) & (listed[:, 2] > 0)
        return np.column_stack([points, listed[:, 2]]) * inside[:, None]

    def lay(self, values: np.ndarray, canvas: np.ndarray) -> None:
        """`values` of another size than the tile's are scaled to it, each by the nearest."""
        (left, top, right, bottom), (x, y) = self._seen, self.corner
        seen = np.s_[top - y : bottom - y, left - x : right - x]
        canvas[top:bottom, left:right] = nearest(values, self.size, seen)
