"""What is known about one image: its boxes, or how to draw its mask."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as rle

from gapkit.annotations.geometry import Size, nearest
from gapkit.formats.labels.mask_values import Decoding

BOXES, MASKS = "boxes", "masks"
UNLABELLED = 255  # a mask pixel that is neither learnt from nor scored

Outline = list[np.ndarray] | dict[str, Any]  # polygons in shares of the frame, or COCO's runs


@dataclass(frozen=True, eq=False)
class Boxes:
    corners: np.ndarray  # (n, 4): left, top, right, bottom
    classes: np.ndarray  # (n,)
    # A prediction's confidence. In labels it is 1, or 0 for a region to ignore, such as a crowd.
    scores: np.ndarray

    @classmethod
    def of(cls, corners: Any = (), classes: Any = (), scores: Any = 1) -> "Boxes":
        classes = np.asarray(classes, int).reshape(-1)
        scores = np.broadcast_to(np.asarray(scores, float), classes.shape)
        return cls(np.asarray(corners, float).reshape(len(classes), 4), classes, scores)

    @classmethod
    def joined(cls, parts: Iterable["Boxes"]) -> "Boxes":
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def __len__(self) -> int:
        return len(self.classes)

    def __getitem__(self, chosen: Any) -> "Boxes":
        return Boxes(self.corners[chosen], self.classes[chosen], self.scores[chosen])

    @property
    def sides(self) -> np.ndarray:
        return self.corners[:, 2:] - self.corners[:, :2]

    def moved(self, scale: Any = 1, shift: Any = 0) -> "Boxes":
        """Scaled, then shifted: each by a number, or by one for x and one for y."""
        ends = self.corners.reshape(-1, 2, 2) * scale + shift
        return replace(self, corners=np.sort(ends, axis=1).reshape(-1, 4))

    def clipped(self, size: Size) -> "Boxes":
        return replace(self, corners=self.corners.clip(0, [*size, *size]))


def covered(outline: Outline, size: Size) -> np.ndarray:
    if isinstance(outline, dict):
        packed = isinstance(outline["counts"], str)
        runs = outline if packed else rle.frPyObjects(outline, *outline["size"])
        return nearest(rle.decode(runs), size).astype(bool)
    polygons = [(points * size).ravel().tolist() for points in outline]
    return rle.decode(rle.merge(rle.frPyObjects(polygons, size[1], size[0]))).astype(bool)


@dataclass(frozen=True, eq=False)
class MaskFile:
    path: Path
    decoding: Decoding
    classes: Mapping[int, int]  # for each stored value; those left out are background

    def draw(self, size: Size) -> np.ndarray:
        stored = self.decoding.read(self.path, size)
        # Masks are long runs of one value, so only the first pixel of each is looked up.
        flat = stored.ravel()
        starts = np.flatnonzero(np.diff(flat, prepend=flat[0] + 1))
        values, places = np.unique(flat[starts], return_inverse=True)
        table = np.array([self.classes.get(value, 0) for value in values.tolist()], np.uint8)
        return table[places].repeat(np.diff(starts, append=flat.size)).reshape(stored.shape)


@dataclass(frozen=True, eq=False)
class Mask:
    """Drawn on demand, as thousands would not fit in memory. Class 0 is the background."""

    files: list[MaskFile] = field(default_factory=list)
    outlines: list[tuple[Outline, int]] = field(default_factory=list)

    def draw(self, size: Size) -> np.ndarray:
        """(H, W) uint8 classes."""
        canvas = np.zeros(size[::-1], np.uint8)
        for file in self.files:
            layer = file.draw(size)
            np.copyto(canvas, layer, where=layer > 0)
        for outline, category in self.outlines:
            canvas[covered(outline, size)] = category
        return canvas
