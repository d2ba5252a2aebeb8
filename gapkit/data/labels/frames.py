"""From the frame that a label was drawn on to the frame that it ends in."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gapkit.data.resizing import Size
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
class Tile:
    """Where an image is laid in a frame, in the frame's pixels. It may hang over the edges."""

    corner: tuple[int, int]
    size: Size
    frame: Size

    @classmethod
    def whole(cls, size: Size) -> "Tile":
        return cls((0, 0), size, size)

    @property
    def is_whole(self) -> bool:
        return self == self.whole(self.frame)

    def points(self, shares: Any) -> np.ndarray:
        """(n, 2) pixels in the frame, from x and y as shares of the image."""
        return np.reshape(shares, (-1, 2)) * self.size + self.corner

    def clipped(self, points: np.ndarray) -> np.ndarray:
        return points.clip(0, self.frame)

    def shows(self, points: np.ndarray) -> bool:
        """Whether enough of the box around these points is in the frame to be an object."""
        whole, inside = (np.ptp(one, axis=0).prod() for one in (points, self.clipped(points)))
        return self.is_whole or (
            inside > 0 and inside >= LEAST_VISIBLE * min(whole, np.prod(self.frame))
        )

    def keypoints(self, triples: Any, unit: Any) -> np.ndarray:
        """(n, 3): x, y and visibility. `unit` is the image's size in their units."""
        listed = np.reshape(triples, (-1, 3))
        points = self.points(listed[:, :2] / unit)
        inside = self.is_whole | (self.clipped(points) == points).all(1) & (listed[:, 2] > 0)
        return np.column_stack([points, listed[:, 2]]) * inside[:, None]

    def lay(self, values: np.ndarray, canvas: np.ndarray) -> None:
        """`values` are of the tile's size."""
        (left, top), (width, height) = self.corner, self.frame
        seen = values[max(-top, 0) : height - top, max(-left, 0) : width - left]
        top, left = max(top, 0), max(left, 0)
        canvas[top : top + seen.shape[0], left : left + seen.shape[1]] = seen
