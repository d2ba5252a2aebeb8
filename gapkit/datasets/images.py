"""Working copies of large images, kept on disk so that each is decoded once."""

import math
from pathlib import Path

import numpy as np

from gapkit.annotations.geometry import working_size
from gapkit.formats.images.reading import read_image, upright_size
from gapkit.formats.images.resizing import LARGE_PX
from gapkit.runs import cache
from gapkit.runs.files import file_digest, fingerprint

# Raise it with any change to how a file becomes pixels.
READING = 1
LEAST_SHRINK = 4  # in area: a larger copy would take more room than the file


def working_copy(path: Path, long_side: int) -> np.ndarray:
    """What `read_image` gives, for a picture that is likely to be wanted again."""
    source = upright_size(path)
    least = max(LARGE_PX, LEAST_SHRINK * math.prod(working_size(source, long_side)))
    if math.prod(source) < least:
        return read_image(path, long_side)
    key = fingerprint(READING, file_digest(path), long_side)
    return cache.COPIES.get(key, lambda: read_image(path, long_side))
