"""Sizes, nearest-neighbour scaling, and the windows that cut a large frame into tiles."""

import math
from itertools import product

import numpy as np

OVERLAP = 0.2  # of a tile: an object up to this wide lies whole in one

Size = tuple[int, int]  # width, height
Window = tuple[int, int, int, int]  # left, top, right, bottom


def windows(frame: Size, side: int) -> list[Window]:
    """Evenly spread. A frame that fits in one tile has none."""
    if max(frame) <= side:
        return []
    counts = (math.ceil(max(whole - side, 0) / (side * (1 - OVERLAP))) + 1 for whole in frame)
    lefts, tops = (
        np.linspace(0, max(whole - side, 0), count).round().astype(int).tolist()
        for whole, count in zip(frame, counts, strict=True)
    )
    return [
        (x, y, min(x + side, frame[0]), min(y + side, frame[1])) for y, x in product(tops, lefts)
    ]


def extent(window: Window) -> Size:
    return window[2] - window[0], window[3] - window[1]


def cut(values: np.ndarray, window: Window | None) -> np.ndarray:
    """A copy, which does not keep the whole frame alive. Without a window, the whole."""
    if not window:
        return values
    left, top, right, bottom = window
    return values[top:bottom, left:right].copy()


def working_size(source: Size, long_side: int) -> Size:
    width, height = (max(1, round(side * (long_side / max(source)))) for side in source)
    return width, height


def size_of(pixels: np.ndarray) -> Size:
    return pixels.shape[1], pixels.shape[0]


def nearest(values: np.ndarray, size: Size, part: tuple[slice, slice] = np.s_[:, :]) -> np.ndarray:
    """Scaled without making up a value. Only the rows and columns in `part` are made."""
    if size_of(values) == size:
        return values[part]
    rows, columns = (
        ((np.arange(new)[wanted] + 0.5) * old / new).astype(int)
        for old, new, wanted in zip(values.shape[:2], size[::-1], part, strict=True)
    )
    return values.take(rows, 0).take(columns, 1)


def cut_padded(values: np.ndarray, window: Window, fill: int = 0) -> np.ndarray:
    """A window from a corner inside the array, padded where it reaches past the edges."""
    inside, (width, height) = values[window[1] : window[3], window[0] : window[2]], extent(window)
    spare = [(0, height - inside.shape[0]), (0, width - inside.shape[1]), (0, 0)]
    return np.pad(inside, spare[: values.ndim], constant_values=fill)


def of_pixel_centres(matrix: np.ndarray) -> np.ndarray:
    """A 3x3 map of pixel edges as one of pixel centres, which is what OpenCV takes."""
    half = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
    return np.linalg.inv(half) @ matrix @ half
