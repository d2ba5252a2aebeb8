"""The one way in which a dataset's images are loaded."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from gapkit.annotations.geometry import cut, working_size
from gapkit.errors import BadFile
from gapkit.formats.images.discovery import Sample
from gapkit.formats.images.reading import is_16_bit, read_image, upright_size
from gapkit.formats.images.resizing import LARGE_PX
from gapkit.runs import cache
from gapkit.runs.files import file_digest, fingerprint

# Raise it with any change to how a file becomes pixels.
READING = 1
BIT_DEPTHS = (8, 10, 12, 14)  # that cameras store in 16 bits
MIN_SHRINK = 4  # in area: a larger copy would take more room than the file


def working_copy(path: Path, long_side: int) -> np.ndarray:
    """What `read_image` gives, from a copy on disk where the image is large."""
    source = upright_size(path)
    min_pixels = max(LARGE_PX, MIN_SHRINK * math.prod(working_size(source, long_side)))
    if math.prod(source) < min_pixels:
        return read_image(path, long_side)
    key = fingerprint(READING, file_digest(path), long_side)
    return cache.COPIES.get(key, lambda: read_image(path, long_side))


def load_image(sample: Sample, long_side: int | None = None, cached: bool = True) -> np.ndarray:
    """The upright picture at a working size, or else at its own. A tile is at its own.

    Without `cached`, a large image leaves no working copy: for a command that reads it once.
    """
    if sample.window or not long_side:
        pixels = cut(read_image(sample.path), sample.window)
    else:
        pixels = (working_copy if cached else read_image)(sample.path, long_side)
    if sample.bits < 16 and pixels.dtype == np.uint16:
        scaled = pixels * np.float32(65535 / (2**sample.bits - 1))
        return scaled.round().clip(0, 65535).astype(np.uint16)
    return pixels


def _brightest(path: Path) -> int:
    key = fingerprint("brightest", READING, file_digest(path))
    if not (stored := cache.fetch(key)):
        cache.store(key, stored := str(read_image(path).max()).encode())
    return int(float(stored))


def bits_in_use(samples: Sequence[Sample]) -> int:
    """The smallest depth that holds every value of a set's 16-bit images."""
    deep = [s.path for s in samples if s.path.suffix.lower() in (".png", ".tif", ".tiff")]
    brightest = 0
    for path in filter(is_16_bit, deep):
        with suppress(BadFile):  # It is named when it is loaded.
            brightest = max(brightest, _brightest(path))
        if brightest >= 2 ** BIT_DEPTHS[-1]:
            return 16
    return next(bits for bits in BIT_DEPTHS if brightest < 2**bits) if brightest else 16
