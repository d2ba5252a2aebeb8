"""Cutting a large frame into tiles at its own resolution."""

import math
from itertools import product

import numpy as np

from gapkit.data.resizing import Size

OVERLAP = 0.2  # of a tile: an object up to this wide lies whole in one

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
