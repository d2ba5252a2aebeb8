"""Estimating a domain's JPEG quality from its pixels, since it has no gradient."""

from collections.abc import Sequence

import numpy as np

from gapkit.annotations.geometry import Window
from gapkit.augment.stages import Stage
from gapkit.formats.images.encoding import through_jpeg
from gapkit.runs.parallel import parallel_map

QUALITIES = np.arange(20, 100)
BLOCK_PX, PATCH_PX, MAX_IMAGES = 16, 96, 24
# A ghost is a quality whose error is under GHOST_DEPTH times the least error of the qualities
# from DIP to NEXT above it. The nearer ones lie in its own dip.
GHOST_DEPTH, DIP, NEXT = 0.75, 3, 8


def on_grid(picture: np.ndarray, window: Window | None) -> np.ndarray:
    """Crop a tile so that it starts on its file's JPEG block grid, as a ghost shows only there."""
    if not window or min(picture.shape[:2]) < 2 * BLOCK_PX:
        return picture
    return picture[-window[1] % BLOCK_PX :, -window[0] % BLOCK_PX :]


def jpeg_quality(picture: np.ndarray) -> int | None:
    """Find the JPEG ghost (Farid, 2009): recompressing at the original quality changes least.

    Returns None if the image was never a JPEG, or has been resized since.
    """
    top, left = (max(side - PATCH_PX, 0) // (2 * BLOCK_PX) * BLOCK_PX for side in picture.shape[:2])
    patch = np.ascontiguousarray(picture[top : top + PATCH_PX, left : left + PATCH_PX])
    changes = [
        through_jpeg(patch, int(quality)).astype(np.float32) - patch for quality in QUALITIES
    ]
    errors = np.square(changes).mean((1, 2, 3)) + 0.01
    depths = [errors[i] / errors[i + DIP : i + NEXT].min() for i in range(len(errors) - DIP)]
    return int(QUALITIES[np.argmin(depths)]) if min(depths) < GHOST_DEPTH else None


def jpeg_stage(pictures: Sequence[np.ndarray]) -> Stage | None:
    sampled = pictures[:: 1 + len(pictures) // MAX_IMAGES]
    found = [quality for quality in parallel_map(jpeg_quality, sampled) if quality]
    if len(found) < len(sampled) / 4:
        return None
    low, high = np.quantile(found, [0.05, 0.95]).round().tolist()
    return Stage({"quality": (low, high)}, len(found) / len(sampled))
