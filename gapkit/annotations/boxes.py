"""Axis-aligned boxes, as labels and as predictions."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gapkit.annotations.geometry import Size

MIN_VISIBLE = 0.4  # of a box that the frame cuts


@dataclass(frozen=True, eq=False)
class Boxes:
    """The bounding boxes of one image.

    Attributes:
        corners: (n, 4) left, top, right and bottom, in pixels.
        classes: (n,) class indices.
        scores: (n,) confidences of predictions. In labels, 1 for an object and 0 for an ignore
            region, such as a crowd.

    Example:
        >>> boxes = gapkit.Boxes.of([[8, 4, 24, 20], [0, 0, 5, 5]], [0, 1], scores=[0.9, 0.2])
        >>> boxes[boxes.scores > 0.5].corners.tolist()
        [[8.0, 4.0, 24.0, 20.0]]
    """

    corners: np.ndarray
    classes: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, corners: Any = (), classes: Any = (), scores: Any = 1) -> Boxes:
        """Build boxes from lists or arrays. One score stands for all."""
        classes = np.asarray(classes, int).reshape(-1)
        scores = np.broadcast_to(np.asarray(scores, float), classes.shape)
        return cls(np.asarray(corners, float).reshape(len(classes), 4), classes, scores)

    @classmethod
    def joined(cls, parts: Iterable[Boxes]) -> Boxes:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, chosen: Any) -> Boxes:
        return Boxes(self.corners[chosen], self.classes[chosen], self.scores[chosen])

    @property
    def sides(self) -> np.ndarray:
        return self.corners[:, 2:] - self.corners[:, :2]

    @property
    def centres(self) -> np.ndarray:
        return self.corners[:, :2] + self.sides / 2

    def moved(self, scale: Any = 1, shift: Any = 0) -> Boxes:
        """Scaled, then shifted: each by a number, or by one for x and one for y."""
        ends = self.corners.reshape(-1, 2, 2) * scale + shift
        return replace(self, corners=np.sort(ends, axis=1).reshape(-1, 4))

    def clipped(self, size: Size) -> Boxes:
        return replace(self, corners=self.corners.clip(0, [*size, *size]))

    def cropped(self, size: Size) -> Boxes:
        """Those inside a frame. A sliver is neither an object nor background, so it is ignored."""
        inside = self.clipped(size)
        areas = inside.sides.prod(1)
        enough = areas >= MIN_VISIBLE * np.minimum(self.sides.prod(1), size[0] * size[1])
        return replace(inside, scores=inside.scores * enough)[areas > 0]

    def fill(self, shape: tuple[int, ...], scale: float = 1) -> np.ndarray:
        """(H, W) bool: inside the boxes, each scaled about its centre."""
        inside, margin = np.zeros(shape[:2], bool), self.sides * (1 - scale) / 2
        ends = self.corners + np.hstack([margin, -margin])
        for left, top, right, bottom in ends.round().clip(0).astype(int).tolist():
            inside[top:bottom, left:right] = True
        return inside
