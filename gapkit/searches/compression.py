"""Reading a domain's JPEG quality off its pixels, since no gradient leads to it."""

from collections.abc import Sequence

import numpy as np

from gapkit.annotations.geometry import Window
from gapkit.augment.stages import Stage
from gapkit.formats.images.encoding import through_jpeg
from gapkit.runs.parallel import parallel_map

QUALITIES = np.arange(20, 100)
BLOCK_PX, PATCH_PX, MOST_PICTURES = 16, 96, 24
# A ghost loses this much less than the best of the next few higher qualities, past its own dip.
GHOST_DEPTH, DIP, NEXT = 0.75, 3, 8


def on_grid(picture: np.ndarray, window: Window | None) -> np.ndarray:
    """A tile from the first corner of one of its file's blocks, as only there a ghost shows."""
    if not window or min(picture.shape[:2]) < 2 * BLOCK_PX:
        return picture
    return picture[-window[1] % BLOCK_PX :, -window[0] % BLOCK_PX :]


def jpeg_quality(picture: np.ndarray) -> int | None:
    """Compressing again loses least at the first quality: a JPEG ghost (Farid, 2009).

    None if the picture was never a JPEG, or has been resized since.
    """
    top, left = (max(side - PATCH_PX, 0) // (2 * BLOCK_PX) * BLOCK_PX for side in picture.shape[:2])
    patch = np.ascontiguousarray(picture[top : top + PATCH_PX, left : left + PATCH_PX])
    changes = [
        through_jpeg(patch, int(quality)).astype(np.float32) - patch for quality in QUALITIES
    ]
    lost = np.square(changes).mean((1, 2, 3)) + 0.01
    depths = [lost[i] / lost[i + DIP : i + NEXT].min() for i in range(len(lost) - DIP)]
    return int(QUALITIES[np.argmin(depths)]) if min(depths) < GHOST_DEPTH else None


def jpeg_stage(pictures: Sequence[np.ndarray]) -> Stage | None:
    some = pictures[:: 1 + len(pictures) // MOST_PICTURES]
    found = [quality for quality in parallel_map(jpeg_quality, some) if quality]
    if len(found) < len(some) / 4:
        return None
    low, high = np.quantile(found, [0.05, 0.95]).round().tolist()
    return Stage({"quality": (low, high)}, len(found) / len(some))
