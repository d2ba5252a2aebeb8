"""Examples as frames at the working size. Recent ones stay in memory for reuse."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from threading import Lock
from typing import Any

import numpy as np
from cachetools import LRUCache, cached

from gapkit.annotations.frame import Frame, Labels
from gapkit.annotations.geometry import Window, cut, size_of
from gapkit.datasets.examples import Example
from gapkit.datasets.images import load_image
from gapkit.formats.images.reading import decoding

WholeImages = dict[Hashable, Labels]  # images and their labels, held while tiles are cut from them

_recent: LRUCache = LRUCache(512 * 2**20, getsizeof=lambda values: getattr(values, "nbytes", 4096))
_lock = Lock()


@cached(_recent, key=lambda key, window, *_: (key, window), lock=_lock)
def _remembered(
    key: Hashable, window: Window | None, make: Callable, crop: Callable, whole: WholeImages
) -> Any:
    if not window:
        return make()
    if key not in whole:
        whole[key] = make()
    return crop(whole[key], window)


def load_frame(example: Example, long_side: int, whole: WholeImages | None = None) -> Frame:
    """Tiles that share `whole` decode their image once."""
    sample, task, whole = example.sample, example.task, {} if whole is None else whole
    read = partial(load_image, replace(sample, window=None), None if sample.window else long_side)
    with decoding(sample.path):
        key = sample.path, sample.path.stat().st_mtime_ns, sample.bits, long_side
        pixels: np.ndarray = _remembered(key, sample.window, read, cut, whole)
    size = example.whole or size_of(pixels)
    draw = partial(task.at_size, example.truth, size)
    return Frame(
        pixels, _remembered((example.label_digest, size), sample.window, draw, task.crop, whole)
    )


def forget_frames() -> None:
    with _lock:
        _recent.clear()
