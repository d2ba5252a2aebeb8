"""Segmentation masks. They are read on demand, as thousands would not fit in memory."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import cv2
import numpy as np
import scipy

from gapkit.annotations.categories import IGNORE_INDEX, Category
from gapkit.annotations.geometry import Size, nearest, size_of
from gapkit.annotations.outlines import Outline
from gapkit.annotations.placement import Placement


class Raster(Protocol):
    """A stored grid of whole numbers."""

    @property
    def path(self) -> Path: ...

    def read(self, size: Size | None = None) -> np.ndarray:
        """(H, W), scaled by nearest neighbours to `size`."""

    def identity(self) -> Any:
        """Values that change when its content does."""


@dataclass(frozen=True, eq=False)
class ArrayRaster:
    """A raster that is held in memory, and has no file."""

    values: np.ndarray
    path: Path = Path()

    def read(self, size: Size | None = None) -> np.ndarray:
        return nearest(self.values, size or size_of(self.values))

    def identity(self) -> Any:
        return self.values.shape, hashlib.sha256(self.values.tobytes()).hexdigest()


@dataclass(frozen=True, eq=False)
class IndexedRaster:
    """A raster, with the class index of each of its values. Values left out are index 0."""

    raster: Raster
    indices: Mapping[int, int]

    def draw(self, size: Size | None = None) -> np.ndarray:
        stored = self.raster.read(size)
        # Masks are long runs of one value, so only the first pixel of each is looked up.
        flat = stored.ravel()
        starts = np.flatnonzero(np.diff(flat, prepend=flat[:1] + 1))
        values, places = np.unique(flat[starts], return_inverse=True)
        table = np.array([self.indices.get(value, 0) for value in values.tolist()], np.uint8)
        return table[places].repeat(np.diff(starts, append=flat.size)).reshape(stored.shape)


@dataclass(frozen=True, eq=False)
class MaskLayer:
    """One mask file of an image."""

    raster: Raster
    categories: Mapping[int, Category | None]  # by stored value; None marks pixels to ignore
    per_instance: bool = False  # whether each value is one object
    folder: str = "masks"  # where a copy with the same values goes
    placement: Placement | None = None

    def indexed(self, index: Mapping[Category, int]) -> IndexedRaster:
        """Classes that `index` leaves out become the background."""
        indices = {
            value: index.get(category, 0) if category else IGNORE_INDEX
            for value, category in self.categories.items()
        }
        return IndexedRaster(self.raster, indices)

    def regions(self) -> Iterator[tuple[Category, np.ndarray, Placement]]:
        """Each instance, or else each connected region of a class: a patch, and where it lies."""
        values = self.raster.read()
        for value, category in self.categories.items():
            if category is None or category.background:
                continue
            painted = (values == value).view(np.uint8)
            numbers = painted if self.per_instance else cv2.connectedComponents(painted)[1]
            for number, (rows, columns) in enumerate(scipy.ndimage.find_objects(numbers), 1):
                patch = numbers[rows, columns] == number
                yield (
                    category,
                    patch,
                    Placement((columns.start, rows.start), size_of(patch), size_of(values)),
                )


@dataclass(frozen=True, eq=False)
class SegmentationMask:
    """An image's classes, from its mask files and its objects' outlines. Index 0 is background."""

    layers: Sequence[tuple[IndexedRaster, Placement | None]] = ()
    outlines: Sequence[tuple[Outline, int]] = ()

    @classmethod
    def of(cls, classes: np.ndarray) -> SegmentationMask:
        """From (H, W) uint8 class indices."""
        unchanged = {index: index for index in range(IGNORE_INDEX + 1)}
        return cls([(IndexedRaster(ArrayRaster(classes), unchanged), None)])

    def draw(self, size: Size) -> np.ndarray:
        """(H, W) uint8."""
        canvas = np.zeros(size[::-1], np.uint8)
        for layer, placement in self.layers:
            if placement:
                placement.paste(layer.draw(), indices := np.zeros_like(canvas))
            else:
                indices = layer.draw(size)
            np.copyto(canvas, indices, where=indices > 0)
        for outline, index in self.outlines:
            canvas[outline.draw(size)] = index
        return canvas

    def identity(self) -> Any:
        layers = [(part.raster.identity(), sorted(part.indices.items())) for part, _ in self.layers]
        return layers, [(outline.identity(), index) for outline, index in self.outlines]
