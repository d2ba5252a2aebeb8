"""The seven terms of the gap, and the features that they compare."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from gapkit.features.extractor import ImageView

STATISTICS = ("brightness", "contrast", "saturation", "sharpness", "noise")
TERMS = (*STATISTICS, "embedding_w1", "centroid")
DEFAULT_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
DEFAULT_LIMIT = 512  # images a folder
# With fewer images than this, a set's spread cannot be estimated.
MIN_FOR_VERDICT = 8


@dataclass(frozen=True)
class Features:
    statistics: np.ndarray  # (n, 5), in 8-bit levels
    embeddings: np.ndarray  # (m, d)
    images: int  # fewer than the rows, where crops stand in for images
    views: Sequence[ImageView] = ()  # the view of each image

    @classmethod
    def from_rows(cls, rows: Sequence[np.ndarray], views: Sequence[ImageView] = ()) -> Features:
        """Stack one array for each image, whose rows are statistics and then an embedding."""
        table = np.concatenate(rows)
        return cls(table[:, : len(STATISTICS)], table[:, len(STATISTICS) :], len(rows), views)

    def only(self, wanted: Callable[[ImageView], bool]) -> Features:
        """Select the images for which `wanted` is true, and drop any crops of them."""
        kept = [index for index, view in enumerate(self.views) if wanted(view)]
        rows = np.array(kept, int) * (len(self.embeddings) // self.images)
        views = [self.views[index] for index in kept]
        return Features(self.statistics[rows], self.embeddings[rows], len(kept), views)


def with_corner_crops(picture: np.ndarray) -> list[np.ndarray]:
    """The image and its four corner crops, which pad out a tiny set."""
    height, width = (max(1, side * 3 // 4) for side in picture.shape[:2])
    rows, columns = (slice(height), slice(-height, None)), (slice(width), slice(-width, None))
    return [picture, *(np.ascontiguousarray(picture[r, c]) for r in rows for c in columns)]
