"""The exact shape of one object: polygons, or a bitmap."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from pycocotools import mask as rle

from gapkit.annotations.geometry import Size, nearest, size_of
from gapkit.annotations.placement import Placement

Box = tuple[float, float, float, float]  # left, top, right and bottom, from 0 to 1


class Outline(ABC):
    @abstractmethod
    def draw(self, size: Size) -> np.ndarray:
        """(H, W) bool."""

    @abstractmethod
    def bounds(self) -> Box | None:
        """None if it is empty."""

    @abstractmethod
    def placed(self, placement: Placement) -> Outline:
        """The part that is visible in the placement's frame."""

    @abstractmethod
    def polygons(self) -> Polygons: ...

    @abstractmethod
    def identity(self) -> Any:
        """Values that change when its pixels do."""


def bridged(rings: Sequence[np.ndarray]) -> np.ndarray:
    """One ring that fills the same pixels by the even-odd rule, joined by lines of no width."""
    first, *others = rings
    return np.vstack([first, *(np.vstack([first[:1], ring, ring[:1]]) for ring in others)])


def _rings(geometry: Any) -> list[np.ndarray]:
    """A ring for each polygon in a shapely geometry, with its holes bridged in."""
    parts = shapely.get_parts(shapely.get_parts(geometry))
    return [
        bridged([np.array(ring.coords[:-1]) for ring in (part.exterior, *part.interiors)])
        for part in parts
        if part.area > 0
    ]


@dataclass(frozen=True, eq=False)
class Polygons(Outline):
    rings: Sequence[np.ndarray]  # each (n, 2), from 0 to 1

    def draw(self, size: Size) -> np.ndarray:
        flat = [(ring * size).ravel().tolist() for ring in self.rings]
        return rle.decode(rle.merge(rle.frPyObjects(flat, size[1], size[0]))).astype(bool)

    def bounds(self) -> Box | None:
        if not self.rings:
            return None
        points = np.vstack(self.rings)
        return (*points.min(0).tolist(), *points.max(0).tolist())

    def clipped(self, box: Sequence[float] = (0, 0, 1, 1)) -> Polygons:
        """By intersection, as moving each corner to the nearest edge would change the shape."""
        rings = []
        for ring in self.rings:
            if (ring >= box[:2]).all() and (ring <= box[2:]).all():
                rings.append(ring)
            else:
                parts = shapely.get_parts(shapely.make_valid(shapely.Polygon(ring)))
                rings += _rings(shapely.intersection(parts, shapely.box(*box)))
        return Polygons(rings)

    def placed(self, placement: Placement) -> Polygons:
        moved = Polygons([placement.points(ring) / placement.frame for ring in self.rings])
        return moved.clipped(np.divide(placement.visible, placement.frame * 2).tolist())

    def polygons(self) -> Polygons:
        return self

    def area(self) -> float:
        """As a share of the frame."""
        return sum(shapely.make_valid(shapely.Polygon(ring)).area for ring in self.rings)

    def identity(self) -> Any:
        return list(self.rings)


class Bitmap(Outline):
    """An outline given pixel by pixel, over the whole frame."""

    @abstractmethod
    def pixels(self) -> np.ndarray:
        """(H, W) uint8 of 0 and 1, at the size that it was drawn at."""

    def draw(self, size: Size) -> np.ndarray:
        return nearest(self.pixels(), size).astype(bool)

    def bounds(self) -> Box | None:
        return RunLength.encode(self.pixels()).bounds()

    def placed(self, placement: Placement) -> RunLength:
        placement.paste(self.pixels(), canvas := np.zeros(placement.frame[::-1], np.uint8, "F"))
        return RunLength.encode(canvas)

    def polygons(self) -> Polygons:
        """Along the edges of its pixels, so that drawing them gives the bitmap back."""
        pixels = self.pixels()
        rows, columns = np.nonzero(np.diff(pixels, axis=1, prepend=0, append=0))
        runs = shapely.box(columns[::2], rows[::2], columns[1::2], rows[::2] + 1)
        traced = _rings(shapely.simplify(shapely.union_all(runs), 0))
        return Polygons([ring / size_of(pixels) for ring in traced])


@dataclass(frozen=True, eq=False)
class RunLength(Bitmap):
    """COCO's run-length encoding."""

    runs: dict[str, Any]

    @classmethod
    def encode(cls, pixels: np.ndarray) -> RunLength:
        return cls.from_coco(rle.encode(np.asfortranarray(pixels, np.uint8)))

    @classmethod
    def from_coco(cls, runs: dict[str, Any]) -> RunLength:
        height, width = map(int, runs["size"])
        if isinstance(counts := runs["counts"], list):
            if sum(counts) > height * width or min(counts, default=0) < 0:
                raise ValueError("its run lengths do not fit its size")
            counts = rle.frPyObjects(runs, height, width)["counts"]
        text = counts if isinstance(counts, str) else counts.decode()
        return cls({"size": [height, width], "counts": text})

    @classmethod
    def from_patch(cls, patch: np.ndarray, left: int, top: int, frame: Size) -> RunLength:
        canvas = np.zeros(frame[::-1], np.uint8, "F")
        Placement((left, top), size_of(patch), frame).paste(patch, canvas)
        return cls.encode(canvas)

    def pixels(self) -> np.ndarray:
        return rle.decode(self.runs)

    def bounds(self) -> Box | None:
        (left, top, width, height), (rows, columns) = rle.toBbox(self.runs), self.runs["size"]
        box = left / columns, top / rows, (left + width) / columns, (top + height) / rows
        return box if width and height else None

    def identity(self) -> Any:
        return self.runs


def ellipse(centre: Any, radii: Any) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    return np.add(centre, np.column_stack([np.cos(angles), np.sin(angles)]) * radii)


def rectangle(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]])


def rotated(points: np.ndarray, degrees: float, centre: Any = None) -> np.ndarray:
    """Clockwise on the screen, about `centre` or else the points' mean."""
    centre, angle = points.mean(0) if centre is None else centre, np.radians(degrees)
    turn = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    return (points - centre) @ turn + centre
