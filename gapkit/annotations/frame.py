"""A picture with its labels, and the moves that keep the two together."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from threading import Lock

import cv2
import numpy as np
from cachetools import LRUCache, cached

from gapkit.annotations.boxes import UNLABELLED, Boxes
from gapkit.annotations.geometry import Size, Window, cut, size_of
from gapkit.annotations.placement import LEAST_VISIBLE
from gapkit.datasets.examples import Example
from gapkit.datasets.images import working_copy
from gapkit.formats.images.reading import decoding, read_image

Wholes = dict[Hashable, np.ndarray]  # whole images and masks, held while tiles are cut from them

_shelf: LRUCache = LRUCache(512 * 2**20, getsizeof=lambda pixels: pixels.nbytes)


@dataclass(frozen=True, eq=False)
class Frame:
    pixels: np.ndarray  # (H, W, 3)
    labels: Boxes | np.ndarray  # boxes in pixels, or (H, W) classes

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

    def warped(self, matrix: np.ndarray, size: Size) -> "Frame":
        """Through a 3x3 map of pixel edges. What lies outside is black, and not labelled."""
        half = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
        centres = np.linalg.inv(half) @ matrix @ half  # OpenCV maps pixel centres.
        pixels = cv2.warpPerspective(self.pixels, centres, size, flags=cv2.INTER_LINEAR)
        if isinstance(self.labels, Boxes):
            return Frame(
                pixels, cut_boxes(self.labels.moved(matrix.diagonal()[:2], matrix[:2, 2]), size)
            )
        options = {"flags": cv2.INTER_NEAREST, "borderValue": UNLABELLED}
        return Frame(pixels, cv2.warpPerspective(self.labels, centres, size, **options))  # type: ignore[call-overload]

    def cut(self, left: int, top: int, size: Size) -> "Frame":
        """A window from a corner inside the picture, filled out with black."""
        window = np.s_[top : top + size[1], left : left + size[0]]
        rows, columns = self.pixels[window].shape[:2]
        spare = (0, size[1] - rows), (0, size[0] - columns)
        pixels = np.pad(self.pixels[window], (*spare, (0, 0)))
        if isinstance(self.labels, Boxes):
            return Frame(pixels, cut_boxes(self.labels.moved(shift=(-left, -top)), size))
        return Frame(pixels, np.pad(self.labels[window], spare, constant_values=UNLABELLED))

    def landmark(self, rng: np.random.Generator) -> np.ndarray | None:
        """The x and y of a point on an object, with every class in the picture as likely."""
        if isinstance(self.labels, Boxes):
            boxes = self.labels[self.labels.scores > 0]
            classes, points = boxes.classes, boxes.corners[:, :2] + boxes.sides / 2
        else:
            sparse = self.labels[::3, ::3]
            rows, columns = np.nonzero((sparse > 0) & (sparse != UNLABELLED))
            classes, points = sparse[rows, columns], np.column_stack([columns, rows]) * 3
        if not len(classes):
            return None
        return rng.choice(points[classes == rng.choice(np.unique(classes))])


def cut_boxes(boxes: Boxes, size: Size) -> Boxes:
    """A sliver of an object is neither an object nor background, so it is ignored."""
    inside = boxes.clipped(size)
    areas = inside.sides.prod(1)
    enough = areas >= LEAST_VISIBLE * np.minimum(boxes.sides.prod(1), size[0] * size[1])
    return replace(inside, scores=inside.scores * enough)[areas > 0]


@cached(_shelf, key=lambda key, window, *_: (key, window), lock=(_lock := Lock()))
def _kept(
    key: Hashable, window: Window | None, make: Callable[[], np.ndarray], wholes: Wholes
) -> np.ndarray:
    if not window:
        return make()
    if key not in wholes:
        wholes[key] = make()
    return cut(wholes[key], window)


def load(example: Example, long_side: int, wholes: Wholes | None = None) -> Frame:
    """At the working size. Recent pictures are kept, as each is used many times."""
    path, window, truth = example.sample.path, example.sample.window, example.truth
    wholes = {} if wholes is None else wholes
    read = partial(read_image, path) if window else partial(working_copy, path, long_side)
    with decoding(path):
        pixels = _kept((path, path.stat().st_mtime_ns, long_side), window, read, wholes)
    if isinstance(truth, Boxes):
        return Frame(pixels, truth.moved(size_of(pixels)))
    size = example.whole or size_of(pixels)
    mask = _kept((example.label_digest, size), window, partial(truth.draw, size), wholes)
    return Frame(pixels, mask)


def forget() -> None:
    """Frees the pictures that were kept."""
    with _lock:
        _shelf.clear()
